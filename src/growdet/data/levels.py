"""Bringing images of more than 8 bits to 8."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Scaling = Literal["bit_depth", "fixed", "per_image"]
Range = tuple[float, float]  # the values that become black and white

_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
_MEASURED_PIXELS = 2**16  # about so many give an image's percentiles
_TAIL = 0.001  # share of the values, at each end, that may be outliers
_LEAST_SHADES = 16  # with fewer distinct values, an image is a drawing or a mask, and none is an outlier
_LEAST_SPAN = 0.25  # share of the 256 greys that an image needs


class Levels(NamedTuple):
    """How the values of images with more than 8 bits are brought to 8."""

    white: float = 0
    black: float = 0
    scaling: Scaling = "bit_depth"  # the rule of format 1, which knows no black level

    def range_for(self, values: NDArray[Any]) -> Range:
        if self.scaling == "bit_depth":
            peak = float(np.nan_to_num(values, posinf=0).max())
            return 0, max(self.white, _full_scale(peak, _is_fraction(values)))
        low, high = value_range(values)
        if self.scaling == "per_image":
            return _rounded(low, high, _is_fraction(values))
        # A sensor drifts. The range slides, and only then widens, as far as it must to hold the image.
        span = max(self.white - self.black, high - low)
        black = min(max(self.black, high - span), low)
        return black, black + span

    def describe(self) -> str:
        """The rule in words, for a program that has only an export."""
        start = "8-bit values stay. Deeper ones map linearly from [black, white] to [0, 255], rounded and clipped. "
        scales = "the least of 1 (floats only), 255, 1023, 4095, 16383 and 65535 that holds"
        if self.scaling == "bit_depth":
            return f"{start}black is 0. white is {scales} the image's peak, and at least {self.white}."
        own = (
            "An image's [low, high] is its 0.1 and 99.9 percentiles, each moved outwards by half the distance "
            "between them but not past its extremes. The percentiles leave out NaN and every pixel at an extreme. "
        )
        if self.scaling == "fixed":
            return (
                f"{start}[black, white] is [{self.black}, {self.white}]. {own}"
                "If that sticks out of [black, white], slide the range, and then widen it, until it does not."
            )
        return (
            f"{start}{own}[black, white] is [low, high], unless low >= 0, high >= F / 2 and high - low >= F / 4, "
            f"where F is {scales} high: then it is [0, F]."
        )


PER_IMAGE = Levels(scaling="per_image")


def eight_bits(values: NDArray[Any], levels: Levels | None) -> NDArray[np.uint8]:
    """With no `levels`, by the image's own range. NaN becomes black."""
    if values.dtype == np.uint8:
        return values
    black, white = (levels or PER_IMAGE).range_for(values)
    with np.errstate(over="ignore"):  # a fill value may be the largest float
        # Subtract first: float32 cannot tell apart large 32-bit counts.
        shifted = values - np.float64(black) if black and values.itemsize > 2 else values - np.float32(black)
        scaled = np.nan_to_num(shifted.astype(np.float32)) * np.float32(255 / (white - black))
    return scaled.round().clip(0, 255).astype(np.uint8)


def value_range(values: NDArray[Any]) -> Range:
    """Where an image's content lies. Dead pixels, glints and the fill around a satellite scene do not widen it."""
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        values = values[finite]
    if not values.size:
        return 0, 0
    least, most = values.min(), values.max()
    if values.size > _MEASURED_PIXELS:  # at random, since a stride could fall on one band or column
        values = values.flat[np.random.default_rng(0).integers(values.size, size=_MEASURED_PIXELS)]
    inner = values[(values > least) & (values < most)].astype(float)
    if len(np.unique(inner)) < _LEAST_SHADES:
        return float(least), float(most)
    low, high = np.quantile(inner, [_TAIL, 1 - _TAIL]).tolist()
    margin = (high - low) / 2 or np.inf
    return max(float(least), low - margin), min(float(most), high + margin)


def shared_levels(ranges: Sequence[Range], fractions: bool) -> Levels:
    """One range for images with these ranges, unless each would get few greys of it. `fractions`: they are floats."""
    lows, highs = np.array(ranges, float).T
    black, white = _rounded(float(lows.min()), float(highs.max()), fractions)
    wide = np.quantile(highs - lows, 0.9, method="higher")
    return PER_IMAGE if 0 < wide < _LEAST_SPAN * (white - black) else Levels(white, black, "fixed")


def _is_fraction(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "fb"


def _full_scale(peak: float, fractions: bool) -> int:
    """The smallest usual white level that holds `peak`, such as 4095 for 12 bits."""
    levels = (1, *_WHITE_LEVELS) if fractions else _WHITE_LEVELS
    return next((level for level in levels if peak <= level), int(peak))


def _rounded(low: float, high: float, fractions: bool) -> Range:
    """Values that make fair use of a bit depth keep it, so that a photo saved with 16 bits looks as it did with 8."""
    full = _full_scale(high, fractions)
    fills = low >= 0 and high >= full / 2 and high - low >= _LEAST_SPAN * full
    return (0, full) if fills or low == high else (low, high)
