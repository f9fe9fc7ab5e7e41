import pytest

from paddock.arena.standings import Eligibility
from paddock.errors import InputError
from paddock.settings import Settings
from tests.support.needs import reference_runs


def reason(start_gateway, rules, **fields):
    gateway = start_gateway(ineligible=rules, internal_developers="ada")
    name = gateway.deployed("http://127.0.0.1:1", **fields)
    return gateway.client().get(f"/models/{name}").json()["ineligible_reason"]


def test_the_reference_record_gets_its_reason(start_gateway):
    record = reference_runs()["record"]
    rules, params = "best_of>8, max_output_tokens != 64", record["generation_params"]
    assert reason(start_gateway, rules, generation_params=params) == record["ineligible_reason"]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("", None),
        ("max_output_tokens!=1024,temperature<1", None),
        ("temperature>=1.0", "temperature>=1.0"),
        ("engine=Transformers", "engine=Transformers"),
        ("is_internal_developer==True", "is_internal_developer==True"),
        ("family_friendly_score<0.9,model_num_parameters>1e9", None),
    ],
)
def test_the_first_rule_that_holds_is_the_reason(start_gateway, rules, expected):
    assert reason(start_gateway, rules) == expected


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("best_off>8", "did you mean `best_of`"),
        ("best_of>many", "not a number"),
        ("best_of=>8", "a comparison"),
        ("engine>vllm", "only be compared"),
    ],
)
def test_a_wrong_rule_names_the_setting(rule, cause):
    with pytest.raises(InputError, match=f"PADDOCK_INELIGIBLE.*{cause}"):
        Eligibility(Settings(ineligible=[rule]))
