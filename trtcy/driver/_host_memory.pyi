from typing import final

@final
class PinnedBlock: ...

@final
class HostRegion: ...
