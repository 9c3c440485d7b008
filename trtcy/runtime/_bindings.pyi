from typing import final

@final
class ContextBinding: ...

@final
class ContextQueue: ...

@final
class ContextBindings: ...
