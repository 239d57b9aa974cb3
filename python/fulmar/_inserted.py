"""What `Database.insert` returns."""


class Inserted(int):
    """The number of rows. `is_repeat` says that an earlier call with the same key added them."""

    __slots__ = ()
    is_repeat: bool = False


class Repeated(Inserted):
    __slots__ = ()
    is_repeat = True
