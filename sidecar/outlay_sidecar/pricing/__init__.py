"""What a call may cost, and what it did cost. The price data loads at first use."""

from outlay_sidecar.pricing.catalog import Catalog
from outlay_sidecar.pricing.quote import Bill, Quote

__all__ = ["Bill", "Catalog", "Quote"]
