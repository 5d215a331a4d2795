import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lastlap.core.errors import FormatError
from lastlap.daemon.controller.store.notices import MOST_TRIES
from tests.paced import paced

NAME = "a\r\nBcc: eve@example.org\n=?utf-8?q?x?= <!channel> @all [b](c) $(id)"


def warned(site, **fields):
    return site.run(paced(1200), 0.15, limit_s=400.0, **fields)


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"json://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_every_channel_gets_the_notice_and_the_name_stays_text(
    site, smtp, webhook, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOOK_URL", webhook.url)
    command = json.dumps(["sh", "-c", 'cat >"$0/$LASTLAP_KIND"', str(tmp_path)])
    site.configure(f'{smtp.settings}webhooks = ["${{HOOK_URL}}"]\ncommand = {command}')
    job = warned(site, name=NAME)
    site.deliver()
    (mail,), (post,) = smtp.mails, webhook.posts
    assert mail.rcpt_tos == ["ann@example.org"] and mail["Bcc"] is None
    assert (mail["From"], mail["Auto-Submitted"]) == ("lastlap@example.org", "auto-generated")
    assert mail.get_content_type() == "text/plain" and "--time=00:2" in mail.get_content()
    for title in (mail["Subject"], post["title"]):
        assert title.startswith(f"Job {job.id} (a__Bcc_ eve_example.org") and "will miss" in title
        assert not set(title) & set("\r\n<@[$?=")
    assert "--time=00:2" in post["message"]
    assert json.loads((tmp_path / "overrun").read_text())["name"] == NAME


def test_the_site_may_name_the_sender(site, smtp):
    site.configure(smtp.settings.replace('"\n', '?from=hpc@example.org"\n', 1))
    warned(site)
    site.deliver()
    assert smtp.to("ann")[0]["From"] == "hpc@example.org"


def test_mail_waits_out_a_dead_server_and_a_restart_and_is_sent_once(site, smtp):
    smtp.stop()
    site.configure(smtp.settings)
    warned(site)
    site.deliver(until=lambda: site.delivery.counts["mail", "failed"])
    site.restart()
    smtp.start()
    site.tick(10)
    site.deliver()
    site.restart()
    site.tick(10)
    assert (len(smtp.mails), site.waiting()) == (1, [])


def test_a_mail_server_that_never_answers_holds_up_nothing(site, webhook):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        mail = f'mail = "mailto://127.0.0.1:{silent.getsockname()[1]}?cto=600"'
        site.configure(f'{mail}\nmail_domain = "example.org"\nwebhooks = ["{webhook.url}"]')
        for count in (1, 2):
            warned(site)
            site.deliver(until=lambda count=count: len(webhook.posts) == count)
        assert site.waiting().count("mail") == 2 and not site.delivery.counts["mail", "failed"]


def test_a_delivery_that_always_fails_is_given_up_after_about_a_day(site):
    site.configure('command = ["false"]')
    warned(site)
    store, began = site.dispatcher.notices.store, site.dispatcher.notices.dated(site.now)
    for _ in range(MOST_TRIES):
        (now,) = site.db.execute("SELECT due FROM deliveries").fetchone()
        store.postpone(*store.due("command", now, 1), now)
    assert site.waiting() == [] and 20 < (now - began) / 3600 < 28


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('mail = "smtp.example.org"', "mail must be a URL"),
        ('mail = "mailto://smtp.example.org"', "needs a mail_domain"),
        ('webhooks = ["https://example.org/hook"]', "jsons://"),
        ('skip = ["hang"]', "'hang' is not one of overrun, .*hung"),
    ],
)
def test_a_bad_setting_is_named(site, line, complaint):
    with pytest.raises(FormatError, match=complaint):
        site.configure(line)
