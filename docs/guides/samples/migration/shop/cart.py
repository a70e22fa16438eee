from shop.prices import money


def total(cents):
    return money(sum(cents) / 100)
