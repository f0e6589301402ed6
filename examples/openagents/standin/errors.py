"""The service's refusals."""

from .values import Json, is_text


class RefusalError(Exception):
    """An error reply. The proxy and the other routes spell it differently."""

    def __init__(self, status: int, code: str, **details: object) -> None:
        super().__init__(code)
        self.status, self.code, self.details = status, code, details

    def for_proxy(self) -> Json:
        """Spell it as the proxy does."""
        return {"error": {"code": self.code, **self.details}}

    def envelope(self, request_id: str, documentation_url: str) -> Json:
        """Spell it as the catalog, credit, thread and Gym routes do."""
        return {
            "code": self.code,
            "status": self.status,
            "message": self.code.replace("_", " ").capitalize(),
            "errors": {},
            "request_id": request_id,
            "documentation_url": documentation_url,
            **({"error": "invalid_api_token"} if self.status == 401 else {}),
            **self.details,
        }


class Validation:
    """Collects what is wrong with a body, by field."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.errors: dict[str, list[str]] = {}

    def require(self, holds: bool, field: str, message: str) -> None:
        """Note the message unless the condition holds."""
        if not holds:
            self.errors.setdefault(field, []).append(message)

    def text(self, field: str, max_bytes: int, *, required: bool = True) -> None:
        """Require a non-blank string within a byte limit."""
        value = self.body.get(field)
        if required or value is not None:
            message = f"must be a non-blank string of at most {max_bytes} bytes"
            self.require(is_text(value, max_bytes), field, message)

    def choice(self, field: str, *choices: str | None) -> None:
        """Require one of the choices. None among them makes the field optional."""
        message = f"must be one of {', '.join(filter(None, choices))}"
        self.require(self.body.get(field) in choices, field, message)

    def finish(self, code: str = "validation_failed") -> None:
        """Refuse the request if anything was noted."""
        if self.errors:
            raise RefusalError(422, code, errors=self.errors)
