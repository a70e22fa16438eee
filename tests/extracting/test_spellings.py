"""Which spellings in a document count as a value."""

import pytest

from openprogram.agentic_programming.extracting.source import Source


def quotes(text, value):
    spans = Source(text).find(value, is_number=not isinstance(value, str))
    return [text[start:end] for start, end in spans]


@pytest.mark.parametrize(
    ("text", "value", "quote"),
    [
        ("Summe: 1.234,50 €", 1234.5, "1.234,50"),
        ("Total $1,234.50.", 1234.5, "1,234.50"),
        ("Total 1 234,50 €", 1234.5, "1 234,50"),
        ("2 1\u202f234\u202f567,5", 1234567.5, "1\u202f234\u202f567,5"),
        ("CHF 1'234.50", 1234.5, "1'234.50"),
        ("Rs.1,23,456.00", 123456, "1,23,456.00"),
        ("2 150.00", 150, "150.00"),
        ("TOTAL RM9.00", 9, "9.00"),
        ("12,- EUR", 12, "12"),
        ("p < .05", 0.05, ".05"),
        ("0,125 kg", 0.125, "0,125"),
        ("المجموع ٣٥٠٫٥", 350.5, "٣٥٠٫٥"),
        ("VAT 19%", 19, "19"),
        ("VAT 19 %", 0.19, "19 %"),
        ("sales of $1.2 million", 1_200_000, "1.2 million"),
        ("3,5 Mio. Euro", 3_500_000, "3,5 Mio"),
        ("Loss (1,200.00)", -1200, "(1,200.00)"),
        ("Credit -$41.20", -41.2, "-$41.20"),
        ("Rabatt 5,00-", -5, "5,00-"),
        ("pages 10-20", 20, "20"),
        ("within thirty-five days", 35, "thirty-five"),
        ("two hundred and five", 205, "two hundred and five"),
        ("on 07.05.2014", 2014, "2014"),
        ("7. Mai 2014", "2014-05-07", "7. Mai 2014"),
        ("le 1er août 2014", "2014-08-01", "1er août 2014"),
        ("7 de mayo de 2014", "2014-05-07", "7 de mayo de 2014"),
        ("7 мая 2014 г.", "2014-05-07", "7 мая 2014"),
        ("due May 7th, 2014.", "2014-05-07", "May 7th, 2014"),
        ("the 7th day of May, 2014", "2014-05-07", "7th day of May, 2014"),
        ("Sept. 7, 2014", "2014-09-07", "Sept. 7, 2014"),
        ("07-MAY-14", "2014-05-07", "07-MAY-14"),
        ("07MAY2014", "2014-05-07", "07MAY2014"),
        ("Date:07/05/14 10:11", "2014-05-07", "07/05/14"),
        ("25/12/20188:13:39 PM", "2018-12-25", "25/12/2018"),
        ("5/7/2014", "2014-05-07", "5/7/2014"),
        ("2014年5月7日", "2014-05-07", "2014年5月7日"),
        ("2014-05-07T10:00", "2014-05-07", "2014-05-07"),
        ("No. 20140507", "2014-05-07", "20140507"),
        ("Statement 2014\nRent on 7 May", "2014-05-07", "7 May"),
        ("7.5.2014, 8:13 pm", "2014-05-07T20:13:00", "7.5.2014"),
        ("opens at 9am", "09:00:00", "9am"),
        ("MÜLLER  GmbH &\nCo. KG", "Müller GmbH & Co. KG", "MÜLLER  GmbH &\nCo. KG"),
        ("an inter-\nnational ﬁrm", "international firm", "inter-\nnational ﬁrm"),
        ("DE89 3704 0044", "DE8937040044", "DE89 3704 0044"),
        ("**A\\_1**", "A_1", "A\\_1"),
        ("供应商北京公司发票", "北京公司", "北京公司"),
        ("12 Elm Street   Date: x\nLeeds  No: 4", "12 Elm Street, Leeds", "12 Elm Street   Date: x\nLeeds"),
        ("Total 5 €", "EUR", "€"),
        ("Order 00123", "00123", "00123"),
        ("Order INV2024", "2024", "2024"),
        ("Total 1.234,50", "1234.50", "1.234,50"),
    ],
)
def test_a_usual_spelling_is_found(text, value, quote):
    assert quote in quotes(text, value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Total 141.20", 41.2),
        ("Total 41.20", 41),
        ("Total 41.20", 20),
        ("Total 41.20", 4120),
        ("Total 41.20", -41.2),
        ("Total -41.20", 41.2),
        ("Total -41.20", "41.20"),
        ("pages 10-20", -20),
        ("1.234,50", 1.234),
        ("1.234,50", 234.5),
        ("1.250 and 3.400,00", 1.25),
        ("1,250 at 3.40 and 2.10", 1.25),
        ("10⁶ cells", 106),
        ("someone", 1),
        ("17. Mai 2014", "2014-05-07"),
        ("7. Mai 2014, paid 2015", "2015-05-07"),
        ("7. Mai 2014", "2014-06-07"),
        ("03/04/2020 and 25/04/2020", "2020-03-04"),
        ("03/04/2020 and 04/25/2020", "2020-04-03"),
        ("7.5.2014, 8:13 pm", "2014-05-07T08:13:00"),
        ("at 18:13", "08:13:00"),
        ("Annabel", "Ann"),
        ("INV-1234", "INV-123"),
        ("Order 123", "00123"),
        ("size 1.50 m", "size 150 m"),
        ("Acme Ltd", "Acme Corporation"),
        ("Total 5 €", "USD"),
    ],
)
def test_another_value_is_not(text, value):
    assert quotes(text, value) == []
