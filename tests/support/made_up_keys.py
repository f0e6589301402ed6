"""Keys in the formats of many vendors, drawn at random. None was ever issued."""

import base64
import json
import string

ALPHANUMERIC = string.ascii_letters + string.digits


def drawn(prefix, length, alphabet=ALPHANUMERIC):
    return lambda chance: prefix + "".join(chance.choices(alphabet, k=length))


def web_token(chance):
    parts = [json.dumps({"alg": "HS256"}), json.dumps({"sub": drawn("", 12)(chance)})]
    encoded = [base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts]
    return ".".join([*encoded, drawn("", 43)(chance)])


VENDORS = {
    "openai": drawn("sk-proj-", 48, f"{ALPHANUMERIC}_"),
    "anthropic": drawn("sk-ant-api03-", 93),
    "hugging face": drawn("hf_", 34, string.ascii_letters),
    "google": drawn("AIza", 35),
    "groq": drawn("gsk_", 52),
    "aws": drawn("AKIA", 16, f"{string.ascii_uppercase}234567"),
    "github": drawn("ghp_", 36),
    "gitlab": drawn("glpat-", 20),
    "slack": drawn("xoxb-1234567890-", 24, string.ascii_lowercase),
    "stripe": drawn("sk_live_", 24),
    "web token": web_token,
}
SHAPES = VENDORS | {"random": drawn("", 48), "hex": drawn("", 32, "0123456789abcdef")}
