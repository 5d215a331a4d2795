"""A real SMTP server on loopback. Tests get one as the fixture `smtp`."""

import email
import email.policy
import socket


class SmtpServer:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        #: Parsed mails, each with its envelope's recipients as `rcpt_tos`.
        self.mails = []
        self._server = None

    @property
    def settings(self):
        """Lines for the `[notices]` table."""
        return f'mail = "mailto://127.0.0.1:{self.port}"\nmail_domain = "example.org"\n'

    def start(self):
        # Every test loads this module, also where only the runtime packages are installed.
        from aiosmtpd.controller import Controller

        self._server = Controller(self, "127.0.0.1", self.port, ready_timeout=60)
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop()
        self._server = None

    def to(self, user):
        return [mail for mail in self.mails if f"{user}@example.org" in mail.rcpt_tos]

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.rcpt_tos = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"
