"""The demo's sites, and how each should end."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Character:
    name: str
    story: str = ""
    tier: str = "pro"
    members: int = 40
    seconds: float = 4
    fails_on_page: int | None = None
    ends: str = "synced"
    also: tuple[str, ...] = ()  # what else the service must have logged for it


def cast(budget: float) -> list[Character]:
    def ending(seconds: float) -> str:
        return "synced" if seconds < budget else "over_budget"

    return [
        Character(
            name="large", members=3900, seconds=388, ends=ending(388), story="12 times a 32 s share"
        ),
        Character(
            name="huge",
            members=900,
            seconds=1.3 * budget,
            ends="over_budget",
            story="stopped and rolled back",
        ),
        Character(
            name="broken",
            members=250,
            fails_on_page=2,
            ends="failed",
            story="500 on its second page",
        ),
        Character(name="deleted", ends="vanished", story="deleted after its claim"),
        Character(name="twice", also=("duplicate",), story="delivered twice, ran once"),
        Character(name="lost", also=("repaired",), story="task lost, claim repaired"),
        *(
            Character(name=f"small-{n}", tier="free", members=30 * n, seconds=3 * n)
            for n in (1, 2, 3)
        ),
    ]
