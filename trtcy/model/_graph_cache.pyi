from typing import final

@final
class CapturedGraph: ...

@final
class GraphCache: ...
