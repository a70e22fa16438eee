def money(amount):
    """Deprecated: use format_price, which takes cents."""
    return format_price(round(amount * 100))


def format_price(cents):
    return f"${cents / 100:.2f}"
