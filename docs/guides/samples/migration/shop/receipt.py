from shop.prices import money


def line(name, cents):
    return f"{name}: {money(cents / 100)}"
