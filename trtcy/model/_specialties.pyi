from typing import final

@final
class Specialties: ...
