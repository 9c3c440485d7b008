from typing import final

@final
class LanePool: ...

@final
class UserCapture: ...
