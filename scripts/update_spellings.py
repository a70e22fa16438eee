"""Makes `extracting/spellings.json` from the Unicode CLDR, as Babel has it: the names of months, and currency signs.

uv run --no-project --with babel scripts/update_spellings.py
"""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import babel

TARGET = Path(__file__).parents[1] / "src/openprogram/agentic_programming/extracting/spellings.json"
LOCALES = """en en_GB en_AU en_CA en_IN en_NZ en_SG en_ZA af ar ar_SY bg bn ca cs da de de_AT de_CH el es es_MX et eu fa
fi fil fr fr_CA ga gl he hi hr hu id is it ja ko lt lv mk ms nb nl pl pt pt_PT ro ru sk sl sq sr sr_Latn sv sw ta th tr
uk ur vi zh zh_Hant"""


def main() -> None:
    months: dict[str, set[int]] = defaultdict(set)
    signs: dict[str, set[str]] = defaultdict(set)
    for locale in map(babel.Locale.parse, LOCALES.split()):
        for widths in locale.months.values():
            for number, name in (*widths["wide"].items(), *widths["abbreviated"].items()):
                word = name.casefold().split()[-1].removeprefix("d’").rstrip(".")
                if len(word) > 2 and not any(map(str.isdigit, word)):
                    months[word].add(number)
        for code, sign in locale.currency_symbols.items():
            if sign != code:
                signs[code].add(sign)
    tables = {"months": months, "currencies": signs}
    data = {name: {key: sorted(table[key]) for key in sorted(table)} for name, table in tables.items()}
    TARGET.write_text(json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("],", "],\n") + "\n")
    shutil.copy(Path(babel.__file__).parent / "locale-data/LICENSE.unicode", TARGET.with_suffix(".LICENSE"))


if __name__ == "__main__":
    main()
