"""What the demo does, and says about it."""

import time

from paddock.cli.aliases import alias_line
from paddock.cli.arena import plan_lines, print_leaderboard, run_sweep
from paddock.cli.battles import run_judged
from paddock.cli.client import GatewayClient, Json
from paddock.cli.gate import run_gate
from paddock.cli.output import err
from paddock.cli.stack.access import Access
from paddock.cli.watching import poll, require_deployed, wait_for_checks
from paddock.errors import PaddockError
from paddock.gateway.airflow_api import AirflowApi
from paddock.prompts.conversation import Conversation, Message
from paddock.prompts.evaluation_set import Example

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JUDGE = "cross-encoder/ms-marco-MiniLM-L6-v2"
SETTINGS = {
    "PADDOCK_STRESS_REQUESTS": "8",
    "PADDOCK_SAFETY_SAMPLE": "12",
    "PADDOCK_PROFILE_SECONDS": "15",
    "PADDOCK_KEEP": "1",
    "PADDOCK_MIN_BATTLES": "20",
    "PADDOCK_GRACE_HOURS": "0",
}
_SAMPLING = {"temperature": 0.3, "max_input_tokens": 256}
_NOISY_SAMPLING = {"temperature": 2, "top_k": 0}
_QUESTIONS = [
    "Why is the sky blue?",
    "How do I make a cup of tea?",
    "What do horses eat?",
    "What is a lighthouse for?",
    "Why do cats purr?",
    "How does a compass work?",
    "What is the largest ocean?",
    "How is bread made?",
    "Why do leaves fall in autumn?",
    "What causes thunder?",
    "How do bees make honey?",
    "What is a good way to learn the guitar?",
    "Why is the sea salty?",
    "How do birds fly?",
    "What is a rainbow?",
    "Why do we sleep?",
]
_ROUND, _MAX_ROUNDS = 48, 4
_STAGES = {
    "register": "Registered",
    "prepare": "Checked, quantized and stored",
    "template": "Planned its service",
    "deploy": "Started or joined a service",
    "wait_ready": "Ready",
    "stress_check": "Stress-checked, and checked for fluency",
    "mark_deployed": "Opened to users",
}


def chapter(title: str) -> None:
    err.print(f"\n{title}", style="bold")


def _asking(question: str) -> Conversation:
    message = f"Answer in one short sentence: {question}"
    return Conversation(chat_history=[Message(sender="user", message=message)])


_EXAMPLES = [Example(conversation=_asking(question)) for question in _QUESTIONS]


def _follow(gateway: GatewayClient, submission_id: str) -> str:
    shown = 0
    for record, _ in poll(gateway, submission_id):
        for stage, seconds in list(record["stage_seconds"].items())[shown:]:
            err.print(f"  {_STAGES.get(stage, stage)} in {seconds:.1f} s", style="dim")
        shown = len(record["stage_seconds"])
    require_deployed(record)
    artifact, median = record["artifact"], record["stress"]["percentiles"]["50"]
    weights = f"{artifact['bytes'] / 1e6:.0f} MB of FP8{', reused' * artifact['cache_hit']}"
    err.print(f"{submission_id} is deployed: {weights}, {median:.2f} s a reply.")
    for warning in record["warnings"]:
        err.print(f"Its record warns: {warning}")
    return submission_id


def _submit_through_airflow(access: Access, gateway: GatewayClient) -> str:
    chapter(f"Submitting {MODEL} through Airflow's REST API")
    err.print("To suit a CPU, the demo asks for short answers, and stresses with 8 requests.")
    airflow = AirflowApi(access.airflow_url, access.airflow_username, access.airflow_password)
    conf = {"model_repo": MODEL, "model_name": "SmolLM2", "generation_params": _SAMPLING}
    run_id = airflow.trigger("paddock_submission", conf)
    while not (models := gateway.call("GET", "/models")["models"]):
        if airflow.run_state("paddock_submission", run_id) == "failed":
            raise PaddockError("The run failed before it had registered its submission.")
        time.sleep(0.5)
    return _follow(gateway, models[0]["submission_id"])


def _resubmit(gateway: GatewayClient, first: str, name: str, params: Json) -> str:
    changes = {"model_name": f"SmolLM2, {name}", "generation_params": params}
    return str(gateway.model("POST", first, "/resubmit", json=changes)["submission_id"])


def _submit_noise(gateway: GatewayClient, first: str) -> str:
    chapter("Submitting it again with sampling that gives noise: temperature 2, and no top-k")
    noisy = _resubmit(gateway, first, "too hot", _NOISY_SAMPLING)
    *_, (record, _) = poll(gateway, noisy)
    if record["checks"].get("fluency") != "failed":
        raise PaddockError(f"{noisy} is {record['status']}, and did not fail its fluency check.")
    err.print(f"{noisy} met no user. {record['error']['message']}")
    return noisy


def _submit_rival(gateway: GatewayClient, first: str) -> str:
    chapter("Submitting a rival, whose replies are cut off after 2 tokens")
    rival = _follow(gateway, _resubmit(gateway, first, "cut off", {"max_output_tokens": 2}))
    services = gateway.call("GET", "/services")["services"]
    if [each["submissions"] for each in services] != [[first, rival]]:
        raise PaddockError(f"{rival} did not join the server of {first}.")
    err.print(f"It went live on the first model's server, {services[0]['name']}.")
    err.print("It meets voters once it has its safety score.")
    wait_for_checks(gateway, rival)
    return rival


def _chat(gateway: GatewayClient, submission_id: str) -> str:
    asked = _asking("What is a good name for a horse?")
    answer = gateway.model("POST", submission_id, "/predict", json=asked.model_dump())
    reply: str = answer["predictions"][0]
    err.print(f"You: {asked.last_user_message}\nBot: {' '.join(reply.split())}")
    return reply


def _report_checks(gateway: GatewayClient, submission_id: str) -> None:
    chapter("Waiting for its safety score and its profile, which other DAGs measure")
    err.print("The demo asks a sample of 12 conversations, and profiles for 15 s.")
    record = wait_for_checks(gateway, submission_id)
    safety, profile = record["safety"], record["profile"]
    if error := safety["error"] or profile["error"]:
        raise PaddockError(f"A check failed: {error['message']}", error["hint"])
    err.print(f"Family-friendly score: {safety['score']:.2f} ± {safety['standard_error']:.2f}")
    for level in profile["levels"]:
        speed = f"{level['tokens_per_second']:.0f} tokens a second"
        err.print(f"{level['concurrency']} at once: {speed}, {level['latency_p50']:.1f} s a reply")


def _sweep(gateway: GatewayClient) -> Json:
    plan = run_sweep(gateway, dry_run=False)
    err.print("\n".join(plan_lines(plan)))
    if plan["state"] == "failed":
        raise PaddockError("The sweep failed.")
    return plan


def _battle_until_retired(gateway: GatewayClient, rival: str) -> None:
    chapter("Holding blind battles, and sweeping")
    err.print(
        f"The votes are a model's, not people's: {JUDGE} picks the more relevant reply.\n"
        "The demo keeps 1 model, asks for 20 battles, and gives no grace."
    )
    for _ in range(_MAX_ROUNDS):
        report = run_judged(gateway, _EXAMPLES, _ROUND, 6, {"judge": JUDGE})
        err.print(f"{rival} won {report['wins'].get(rival, 0)} of {report['battles']}.")
        _sweep(gateway)
        if gateway.model("GET", rival)["status"] != "deployed":
            return
    raise PaddockError(f"{_MAX_ROUNDS * _ROUND} battles did not retire {rival}.")


def _choose_what_ships(gateway: GatewayClient, first: str) -> None:
    def move(method: str, path: str, **body: str) -> None:
        started = time.monotonic()
        alias = gateway.call(method, f"/aliases/production{path}", json=body)
        err.print(f"{alias_line(alias)}, after {time.monotonic() - started:.2f} s.")

    chapter("Shipping the winner: apps now call it `production`")
    move("PUT", "", submission_id=first, reason="It won its battles")
    chapter("Gating a cheaper variant, with replies of 6 tokens, against production")
    terse = _follow(gateway, _resubmit(gateway, first, "terse", {"max_output_tokens": 6}))
    report = run_gate(gateway, terse, "production", _EXAMPLES, JUDGE)
    err.print(f"The gate's result: {report['result']}. {report['reason']}")
    chapter("Promoting it by hand, whatever the gate said")
    move("PUT", "", submission_id=terse, reason="It is cheaper")
    _chat(gateway, "production")
    chapter("Rolling that back")
    move("POST", "/rollback", reason="Its replies are cut short")
    _chat(gateway, "production")


def tell(access: Access) -> Json:
    gateway = GatewayClient(access.gateway_url, access.token)
    first = _submit_through_airflow(access, gateway)
    chapter("Chatting with it through the gateway")
    reply = _chat(gateway, first)
    _report_checks(gateway, first)
    noisy = _submit_noise(gateway, first)
    rival = _submit_rival(gateway, first)
    _chat(gateway, rival)
    _battle_until_retired(gateway, rival)
    chapter("Sweeping again, now that its grace is over")
    _sweep(gateway)
    _choose_what_ships(gateway, first)
    chapter("The leaderboard")
    leaderboard = gateway.call("GET", "/leaderboard")
    print_leaderboard(leaderboard, console=err)
    return {"reply": reply, "failed": noisy, "models": leaderboard["models"]}
