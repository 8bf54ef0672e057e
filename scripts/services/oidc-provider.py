"""A small OpenID Connect provider for the tests, on loopback. It asks for no password.

Usage: oidc-provider.py DIR PORT

DIR has the signing key in oidc.key, and each user's groups in users.json. To sign in, add user=NAME to the address
that the client redirects to.
"""

import base64
import hashlib
import json
import secrets
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

FOLDER, PORT = Path(sys.argv[1]), int(sys.argv[2])
ISSUER = f"http://127.0.0.1:{PORT}"
KEY = str(FOLDER / "oidc.key")
SIGN_INS = {}
CLAIMS = {}


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def openssl(*arguments, data=b""):
    return subprocess.run(["openssl", *arguments], input=data, capture_output=True, check=True).stdout


def public_key():
    modulus = openssl("rsa", "-in", KEY, "-noout", "-modulus").decode().strip().removeprefix("Modulus=")
    return {"kty": "RSA", "alg": "RS256", "use": "sig", "kid": "1", "e": "AQAB", "n": encoded(bytes.fromhex(modulus))}


def signed(claims):
    text = ".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims))
    return f"{text}.{encoded(openssl('dgst', '-sha256', '-sign', KEY, data=text.encode()))}"


def claims_of(sign_in):
    user, now = sign_in["user"], int(time.time())
    return {
        "iss": ISSUER,
        "aud": sign_in["client_id"],
        "iat": now,
        "exp": now + 3600,
        "nonce": sign_in.get("nonce", ""),
        # As with most real providers, the subject is not the user's name.
        "sub": hashlib.sha256(user.encode()).hexdigest(),
        "preferred_username": user,
        "email": f"{user}@example.org",
        "email_verified": True,
        "groups": json.loads((FOLDER / "users.json").read_text())[user],
    }


class Provider(BaseHTTPRequestHandler):
    def reply(self, status, document, location=None):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if url.path == "/.well-known/openid-configuration":
            self.reply(200, {
                "issuer": ISSUER,
                "authorization_endpoint": f"{ISSUER}/authorize",
                "token_endpoint": f"{ISSUER}/token",
                "userinfo_endpoint": f"{ISSUER}/userinfo",
                "jwks_uri": f"{ISSUER}/keys",
                "id_token_signing_alg_values_supported": ["RS256"],
                "code_challenge_methods_supported": ["S256"],
            })
        elif url.path == "/keys":
            self.reply(200, {"keys": [public_key()]})
        elif url.path == "/authorize" and "user" in query:
            code = secrets.token_hex()
            SIGN_INS[code] = query
            self.reply(302, {}, f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}")
        elif url.path == "/userinfo" and token in CLAIMS:
            self.reply(200, CLAIMS[token])
        else:
            self.reply(404, {})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        sign_in = SIGN_INS.pop(form.get("code"), None)
        challenge = encoded(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        if not sign_in or sign_in.get("code_challenge") != challenge:
            self.reply(400, {"error": "invalid_grant"})
            return
        token = secrets.token_hex()
        CLAIMS[token] = claims_of(sign_in)
        tokens = {"access_token": token, "id_token": signed(CLAIMS[token])}
        self.reply(200, {**tokens, "token_type": "Bearer", "expires_in": 3600})


ThreadingHTTPServer(("127.0.0.1", PORT), Provider).serve_forever()
