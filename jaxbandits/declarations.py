"""Claims that a class must make for itself, because a subclass may have made them false."""


def declares(owner: object, claim: str) -> bool:
    """Whether this attribute is true, and set on the object or its own class rather than inherited."""
    own = claim in vars(type(owner)) or claim in getattr(owner, "__dict__", ())
    return own and bool(getattr(owner, claim))
