"""Proxies, TLS and early refusals, each with a server on the loopback address."""

import ssl
import subprocess

import pytest

from harness.engines.http import transport
from harness.engines.http.transport import Transport
from harness.engines.workers.protocol import FailedError


def post(url, body=None, time_limit=60):
    with Transport(url, "", time_limit).post("/v1/chat", body or {"n": 1}) as reply:
        return reply.read()


@pytest.mark.parametrize("variable", ["http_proxy", "all_proxy"])
def test_a_proxy_is_used_but_not_for_loopback(server, monkeypatch, variable):
    for name in ("http_proxy", "no_proxy"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv(variable, server.url.replace("//", "//me:pw@"))
    post(server.url)
    monkeypatch.setattr(transport, "is_loopback", lambda _: False)
    post(server.url)
    direct, proxied = server.calls
    assert (direct.path, direct.headers["Proxy-Authorization"]) == ("/v1/chat", None)
    assert proxied.path == f"{server.url}/v1/chat"
    assert proxied.headers["Proxy-Authorization"] == "Basic bWU6cHc="


def test_a_refusal_before_the_body_is_read_is_heard(server, monkeypatch):
    monkeypatch.setattr(server.RequestHandlerClass, "do_POST", lambda call: call.send(413, {}))
    with pytest.raises(FailedError, match="HTTP 413"):
        post(server.url, {"image": "x" * 2**24})


def test_tls_is_verified_and_has_the_time_limit(server, tmp_path, monkeypatch):
    pem, key = tmp_path / "certificate", tmp_path / "key"
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-out", pem, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, key)
    accept = server.get_request
    server.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("", 0))
    url = server.url.replace("http", "https")
    with pytest.raises(FailedError, match=r"cannot connect.*CERTIFICATE_VERIFY_FAILED"):
        post(url)
    monkeypatch.setattr(transport, "_certificates", lambda: ssl.create_default_context(cafile=pem))
    assert b"Hello" in post(url)
    server.reply = lambda call: (call.begin(), server.over.wait())
    with pytest.raises(FailedError, match="no whole answer"):
        post(url, time_limit=0.5)
