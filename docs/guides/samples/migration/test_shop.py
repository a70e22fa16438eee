import unittest

from shop import cart, receipt


class ShopTest(unittest.TestCase):
    def test_total(self):
        self.assertEqual(cart.total([150, 250]), "$4.00")

    def test_line(self):
        self.assertEqual(receipt.line("Tea", 150), "Tea: $1.50")
