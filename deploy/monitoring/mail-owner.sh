#!/bin/sh
# An example for controller.on_decision: tells an owner that their job was given more time.
[ "$LASTLAP_ACTION:$LASTLAP_OUTCOME" = extend:applied ] || exit 0
# The controller's sandbox stops a setgid sendmail, so this speaks SMTP to the local mail server.
printf 'To: %s\r\nSubject: Job %s was given more time\r\n\r\n%s\r\n' \
    "$LASTLAP_USER" "$LASTLAP_JOB" "$LASTLAP_REASON" |
    curl --silent --show-error "${SMTP_URL:-smtp://localhost}" \
        --mail-from lastlap --mail-rcpt "$LASTLAP_USER" --upload-file -
