from outlay_sidecar.payload import write_payload

__all__ = ["write_payload"]
