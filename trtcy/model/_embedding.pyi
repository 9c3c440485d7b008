from typing import final

@final
class Embedding: ...
