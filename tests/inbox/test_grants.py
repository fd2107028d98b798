from permission_system.inbox.grants import Grants
from permission_system.ledger import upkeep
from support.ledgers import refused


def test_grants_of_a_session_and_its_project_outlive_their_owner(rig):
    grants = Grants(rig.ledger)
    own = grants.add("session", "bash", "git *", session_id="s", project="/a", holder="reviewer", rule="*", by="ada")
    shared = grants.add("project", "read", "/a/*", session_id="other", project="/a")
    others = [grants.add("session", "bash", "*", session_id="/a"), grants.add("project", "bash", "*", project="s")]
    rig.owner.close()
    assert rig.elsewhere(Grants).in_force("s", "/a") == [own, shared]
    assert grants.in_force("s", None) == [own]
    assert grants.all() == [own, shared, *others]


def test_revoked_dropped_and_expired_grants_are_gone(rig):
    grants = Grants(rig.ledger)
    kept = grants.add("project", "bash", "ls *", session_id="s", project="/a", expires_in=600)
    revoked = grants.add("project", "bash", "git *", project="/a")
    grants.add("project", "bash", "rm *", project="/a", expires_in=1e-6)
    grants.add("session", "bash", "cat *", session_id="s")
    assert grants.revoke(revoked.id) == revoked
    grants.drop_session("s")
    assert grants.in_force("s", "/a") == grants.all() == [kept]
    with refused("not_found"):
        grants.revoke(revoked.id)
    with refused("invalid_request"):
        grants.add("project", "bash", "*", session_id="s")


def test_only_grants_of_sessions_long_closed_are_pruned(rig):
    grants = Grants(rig.ledger)
    kept = [grants.add("session", "bash", "*", session_id="s"), grants.add("project", "bash", "*", project="/a")]
    rig.owner.open_session("old").close()
    old = grants.add("session", "bash", "*", session_id="old")
    upkeep.prune(rig.ledger)
    assert grants.all() == [*kept, old]
    upkeep.prune(rig.ledger, keep_seconds=0)
    assert grants.all() == kept
