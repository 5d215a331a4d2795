"""Sends one notice by mail, to a webhook or to the site's command. Each call may block."""

import os
import re
import zlib
from collections.abc import Callable
from functools import partial
from urllib.parse import urlencode

from lastlap.core.config.notices import NoticesConfig
from lastlap.core.escaping import plain_name
from lastlap.core.notices import Notice
from lastlap.daemon.controller.site_command import SiteCommand

#: Returns what went wrong, if anything did.
Sender = Callable[[Notice], str]

_FOOTER = "`lastlap status` shows your jobs, and `lastlap notices off` stops these messages."


def senders(settings: NoticesConfig, command: SiteCommand) -> dict[str, Sender]:
    """By the channel's name, which is stored and logged, and so holds no secret."""
    found: dict[str, Sender] = {}
    if settings.mail:
        found["mail"] = partial(_mail, settings)
    for url in settings.webhooks:
        found[f"webhook {zlib.crc32(url.encode()):08x}"] = partial(_webhook, url)
    if settings.command:
        found["command"] = lambda notice: command.run(settings.command, notice, _variables(notice))
    return found


def channel_names(settings: NoticesConfig) -> list[str]:
    return list(senders(settings, SiteCommand()))


def _mail(settings: NoticesConfig, notice: Notice) -> str:
    # Apprise would read anything else as several addresses.
    if not re.fullmatch(r"[\w.+-]+(@[\w.-]+)?", notice.user, re.ASCII):
        return f"no address can be made from the user name {notice.user!r}"
    owner = notice.user if "@" in notice.user else f"{notice.user}@{settings.mail_domain}"
    server, _, options = os.path.expandvars(settings.mail).partition("?")
    usual = {"from": f"lastlap@{settings.mail_domain}", "%2BAuto-Submitted": "auto-generated"}
    ours = urlencode({"to": owner, "format": "text"})
    url = f"{server}?{urlencode(usual, safe='%')}&{options}&{ours}"
    subject = f"Job {_label(notice)} {notice.headline}"
    return _notify(url, subject, f"Job {_label(notice)}:\n\n{notice.text}\n\n{_FOOTER}\n")


def _webhook(url: str, notice: Notice) -> str:
    title = f"Job {_label(notice)} of {plain_name(notice.user)} {notice.headline}"
    return _notify(os.path.expandvars(url), title, notice.text)


def _label(notice: Notice) -> str:
    return f"{notice.job} ({plain_name(notice.name)})" if notice.name else notice.job


def _notify(url: str, title: str, body: str) -> str:
    # It takes a second and 30 MB to load, which a site that sends nothing is spared.
    import apprise

    service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="lastlap", async_mode=False))
    if not service.add(url):
        return "Apprise cannot use its URL"
    sent = service.notify(body, title, body_format=apprise.NotifyFormat.TEXT)
    return "" if sent else "the server did not take it"


def _variables(notice: Notice) -> dict[str, str]:
    return {"JOB": notice.job, "USER": notice.user, "KIND": notice.kind, "TEXT": notice.text}
