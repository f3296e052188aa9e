from tests.faults.mutants import MUTANTS
from tools.toolchain import REPO


def test_each_safeguard_in_the_list_is_still_in_the_code_once():
    counts = {n: (REPO / m["file"]).read_text().count(m["remove"]) for n, m in MUTANTS.items()}
    assert {name: count for name, count in counts.items() if count != 1} == {}
