from permission_system.inbox.forms import OnSubmit, Publication, publish_form

__all__ = ["OnSubmit", "Publication", "publish_form"]
