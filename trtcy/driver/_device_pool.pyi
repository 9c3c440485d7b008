from typing import final

@final
class DevicePool: ...
