"""What the user asked of a run. None means "choose from the data"."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from growdet.data.views import MOST_SIZE
from growdet.errors import GrowdetError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    verb: str
    data: str
    val: str | None = None
    unlabeled: list[str] = []
    model: str | None = None
    start: str | None = None  # --from
    teacher: str | None = None
    split: str | None = None
    classes: list[str] | None = None
    images: str | None = None
    stored_frame: bool = False
    minutes: float | None = Field(None, gt=0)
    epochs: int | None = Field(None, gt=0)
    imgsz: int | None = Field(None, ge=32, le=MOST_SIZE)
    most_imgsz: int | None = None  # for a model that must be fast
    batch: int | None = Field(None, gt=0, le=4096)
    memory: int = Field(20, ge=0)
    memory_total: int | None = Field(None, ge=0)
    landmarks: bool = False
    model_labelled: bool = False  # a score against such labels says nothing of accuracy
    pgi: bool = True
    seed: int = Field(0, ge=0, lt=2**32)

    def exemplars(self, classes: int) -> int:
        """How many images a class may keep in the memory."""
        return self.memory if self.memory_total is None else self.memory_total // classes

    @classmethod
    def checked(cls, **fields: object) -> Settings:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            faults = (
                f"--{str(fault['loc'][0]).replace('_', '-')}: {fault['msg'].lower()}"
                for fault in error.errors()
            )
            raise GrowdetError("; ".join(faults)) from error

    @classmethod
    def resumed(cls, path: Path, given: dict[str, object]) -> Settings:
        """The settings stored at `path`. Those `given` again must agree, though a path may be spelt anew."""
        try:
            stored = cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise GrowdetError(f"{path} is damaged: start again with --overwrite") from error
        for name, value in given.items():
            if name not in ("data", "val", "images", "unlabeled") and value != getattr(stored, name, value):
                raise GrowdetError(
                    f"the run began with {name} {getattr(stored, name)}, so it cannot go on with {value}"
                )
        return cls.checked(**(stored.model_dump() | given))
