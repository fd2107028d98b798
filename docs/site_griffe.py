"""A Griffe extension that keeps the inner workings of our classes out of the API reference."""

import griffe

# Users get these objects from us, so their constructors are not public.
HANDED_OUT = """
    EventBus EventIterable EventStream Forms Grants HeldPty Inbox ListenerQueue Policy Publication Rpc Service Services
    ServiceState Session Steering Stream TenantView Terminals Turn UiPrompt
"""


class PublicView(griffe.Extension):
    def on_class_members(self, *, cls, **_):
        constructor = cls.members.get("__init__")
        given = {each.name: each.annotation for each in constructor.parameters} if constructor else {}
        for attribute in [each for each in cls.members.values() if each.is_attribute]:
            attribute.annotation = plain(attribute.annotation)
            if attribute.labels == {"instance-attribute"} and attribute.value is not None:  # set in the constructor
                attribute.annotation = attribute.annotation or built(attribute.value) or given.get(attribute.name)
                attribute.value = None
        if constructor and cls.name in HANDED_OUT.split():
            cls.del_member("__init__")


def built(value):
    """The class that an expression such as `EventBus(...)` makes an object of."""
    return value.function if isinstance(value, griffe.ExprCall) and str(value.function)[0].isupper() else None


def plain(annotation):
    """A type without the notes for pydantic."""
    if isinstance(annotation, griffe.ExprSubscript) and str(annotation.left) == "Annotated":
        return plain(annotation.slice.elements[0])
    if isinstance(annotation, griffe.ExprSubscript) and str(annotation.left).endswith("Omissible"):
        return griffe.ExprBinOp(plain(annotation.slice), "|", "None")
    return annotation
