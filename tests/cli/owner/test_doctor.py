import json

from lastlap.core.keys import revoke_key
from tests.cli.rig import Rig


def owners_checks(rig, part):
    checks = json.loads(rig.cli("doctor", "--part", part, "--json").out)["checks"]
    return [check for check in checks if check["name"] == "owners"]


def test_doctor_asks_as_a_user_would(rig, socket_path):
    (closed,) = owners_checks(rig, "login")
    assert (closed["state"], closed["fix"]) == ("warn", f"chmod o+x {socket_path.parent}")
    socket_path.parent.chmod(0o755)
    assert [check["state"] for check in owners_checks(rig, "login")] == ["ok"]
    socket_path.unlink()
    (missing,) = owners_checks(rig, "login")
    assert missing["state"] == "fail" and "lastlap-login" in missing["fix"]


def test_doctor_says_how_to_make_the_login_key_that_an_older_site_lacks(tmp_path):
    with Rig(tmp_path, settings='max_request = "1h"') as rig:
        revoke_key(rig.config.keys, "login", "any")
        (rig.config.keys / "login.secret").unlink()
        (lacking,) = owners_checks(rig, "controller")
        assert lacking["state"] == "warn"
        assert rig.cli(*lacking["fix"].split()[1:]).status == 0
        assert owners_checks(rig, "controller") == []
