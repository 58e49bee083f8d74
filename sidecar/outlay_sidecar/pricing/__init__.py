"""What a call may cost before it is sent, and what it did cost afterwards.

`catalog` is the way in. It takes a model's prices from `sources` and applies the policy to them.
`tariff` works out which rates a request can meet, `quote` makes a hold and a bill of those, and
`rates` has the arithmetic. No price data is loaded until the first quote.
"""

from outlay_sidecar.pricing.catalog import Catalog
from outlay_sidecar.pricing.quote import Bill, Quote

__all__ = ["Bill", "Catalog", "Quote"]
