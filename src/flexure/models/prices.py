"""List prices, from the table that ships with genai-prices."""

from dataclasses import dataclass
from datetime import UTC, datetime

from flexure.core import Usage
from flexure.models.base import Model
from flexure.models.remote import RemoteModel


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens."""

    input: float
    output: float
    cached: float

    def cost(self, usage: Usage) -> float | None:
        """In US dollars; None where the counts are unknown."""
        if usage.input is None or usage.output is None:
            return None
        cached = min(usage.cached or 0, usage.input)
        read = (usage.input - cached) * self.input + cached * self.cached
        return (read + usage.output * self.output) / 1e6


def find_price(model: Model, *, writes: bool = True) -> Price | None:
    """Today's price at the lowest tier; None if unknown, or if someone else serves the model."""
    if not isinstance(model, RemoteModel) or model.seller is None:
        return None
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, listed = get_snapshot().find_provider_model(model.model_id, None, model.seller, None)
    except LookupError:
        return None
    prices = listed.get_prices(datetime.now(UTC))

    def rate(name: str) -> float | None:
        value = getattr(prices, f"{name}_mtok", None)
        return None if value is None else float(getattr(value, "base", value))

    read, written, cached = rate("input"), rate("output") if writes else 0.0, rate("cache_read")
    if read is None or written is None:
        return None
    return Price(read, written, read if cached is None else cached)
