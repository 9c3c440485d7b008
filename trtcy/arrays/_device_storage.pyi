from typing import final

@final
class DeviceStorage: ...
