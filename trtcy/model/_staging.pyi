from typing import final

from trtcy.arrays._view import View
from trtcy.model._form import Form

@final
class Upload: ...

@final
class Staging:
    def deliver(self, form: Form, views: list[View]) -> None: ...
