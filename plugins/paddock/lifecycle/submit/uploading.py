"""The `prepare` stage on Kubernetes, where a pod writes the artifact."""

import contextlib
import logging
import time
from collections.abc import Callable
from typing import Literal

from paddock.errors import ConflictError, PaddockError, PermanentError, with_last_lines
from paddock.installation import Installation
from paddock.ledger.runs import Run
from paddock.ledger.state import Submission
from paddock.lifecycle import pod_leases
from paddock.lifecycle.submit.preparing import PendingArtifact, begin, record_artifact
from paddock.platforms.kubernetes import labels, prepare_pod
from paddock.platforms.kubernetes.cluster import PODS, Json
from paddock.platforms.kubernetes.containers import PREPARE_SECRET, require_s3
from paddock.platforms.kubernetes.diagnosis import Diagnosis
from paddock.platforms.kubernetes.logs import LogReader, last_lines
from paddock.platforms.kubernetes.patches import read_patch
from paddock.platforms.kubernetes.platform import remove_uploader
from paddock.platforms.kubernetes.prepare_diagnosis import judge_upload, started_containers
from paddock.redaction import redact
from paddock.store.progress import ProgressLine

logger = logging.getLogger(__name__)

Wait = Literal["lease", "pod"]


class Uploader:
    """A run's prepare pod. `show` is given each line of its log, and each reason for a wait."""

    def __init__(self, installation: Installation, run: Run, show: Callable[[str], object]) -> None:
        self._installation, self._run, self._show = installation, run, show
        self._ledger, self._cluster = installation.ledger, installation.cluster
        self._readers: dict[str, LogReader] = {}

    def advance(self, create: Callable[[Json], object], *, was_started: bool) -> Wait | None:
        """Go on from wherever the stage is. Returns what to wait for, or None when it is done."""
        submission = self._ledger.runs.check(self._run)
        pod = self._find(submission)
        if pod is None and not was_started:
            return self._start(submission, create)
        diagnosis = self._look(pod)
        if diagnosis.state == "starting":
            logger.info(
                "Reattached to the pod %s", prepare_pod.uploader_name(submission.service_name)
            )
            return "pod"
        self._finish(str(submission.artifact_reference), diagnosis)
        return None

    def has_ended(self) -> bool:
        submission = self._ledger.runs.check(self._run)
        return self._look(self._find(submission)).state != "starting"

    def _find(self, submission: Submission) -> Json | None:
        pod = self._cluster.get(PODS, prepare_pod.uploader_name(submission.service_name))
        is_ours = pod and labels.owner(pod) == (self._ledger.installation, self._run.attempt)
        return pod if is_ours else None

    def _start(self, submission: Submission, create: Callable[[Json], object]) -> Wait | None:
        installation, run = self._installation, self._run
        store = installation.store_of(submission.request.engine).uri
        require_s3(store)
        if (job := begin(installation, run)) is None:
            # An earlier try may have recorded the weights, and been cut off with the lease held.
            if submission.artifact_reference:
                pod_leases.end(installation, run, submission.artifact_reference)
            return None
        if not pod_leases.take(installation, run, job.uri):
            logger.info("Waiting for another run to finish with %s", job.uri)
            return "lease"
        try:
            if not record_artifact(installation, run, job.uri, cache_hit=True):
                self._create(submission, job, create)
                # The rollback may have looked for the pod before it was there.
                self._ledger.runs.check(run)
                return "pod"
        except Exception:
            with contextlib.suppress(PaddockError):
                pod_leases.end(installation, run, job.uri)
            raise
        pod_leases.end(installation, run, job.uri)
        return None

    def _create(
        self, submission: Submission, job: PendingArtifact, create: Callable[[Json], object]
    ) -> None:
        settings, ours = self._installation.settings, self._ledger.installation
        plan, spec = job.plan, job.spec
        upload = prepare_pod.Upload(
            service_name=submission.service_name,
            installation=ours,
            attempt=self._run.attempt,
            spec=spec,
            arguments=[*plan.prepare_arguments(job.uri), f"--installation={ours}"],
            wants_gpu=plan.recipe.calibration is not None or spec.step is not None,
            plan=plan,
        )
        manifest = prepare_pod.prepare_pod(upload, settings, read_patch(settings.prepare_patch))
        name, nodes = manifest["metadata"]["name"], self._installation.nodes()
        nodes.require_room(manifest["spec"], "The prepare pod", "PADDOCK_PREPARE_PATCH")
        remove_uploader(self._cluster, submission.service_name, ours, self._run.attempt - 1)
        if self._cluster.get(PODS, name):
            raise ConflictError(
                f"The pod {name} exists, and this run did not make it.",
                "Give each installation its own PADDOCK_NAMESPACE, or resubmit for a new name.",
            )
        # The Python client would drop a patch's misspelt field without a word.
        self._cluster.try_create(PODS, manifest)
        create(manifest)
        logger.info("Started the pod %s", name)

    def _look(self, pod: Json | None) -> Diagnosis:
        if pod is None:
            return Diagnosis(
                "failed", "The prepare pod was deleted before it ended.", is_transient=True
            )
        diagnosis = judge_upload(
            pod, self._installation.settings, time.time(), self._cluster.warnings
        )
        is_starting = diagnosis.state == "starting"
        if is_starting and self._ledger.runs.wait_for(self._run, diagnosis.detail):
            self._show(redact(f"Waiting: {diagnosis.detail}"))
        for container in started_containers(pod):
            # A node that withholds the log must not hide the pod's end.
            with contextlib.suppress(PaddockError):
                self._copy_log(pod, container, has_ended=not is_starting)
        return diagnosis

    def _say(self, line: str) -> None:
        self._ledger.logs.append(self._run.submission_id, line)
        self._show(redact(line))

    def _copy_log(self, pod: Json, container: str, *, has_ended: bool) -> None:
        part = "" if container == prepare_pod.UPLOADER else f" {container}"
        prefix = f"[pod {pod['metadata']['uid'][:8]}{part}] "
        if container not in self._readers:
            name, copied = pod["metadata"]["name"], self._count_lines(prefix)
            self._readers[container] = LogReader(self._cluster, name, container, copied)
        for line in self._readers[container].new_lines(has_ended=has_ended):
            report = ProgressLine.read(line)
            self._say(f"{prefix}{report or line}")
            if report:
                progress = {"done": report.done, "total": report.total, "unit": "bytes"}
                self._ledger.runs.update(self._run, progress=progress)

    def _count_lines(self, prefix: str) -> int:
        """How far an earlier task or trigger got with this pod's log."""
        count = after = 0
        while lines := self._ledger.logs.read(self._run.submission_id, after):
            count += sum(line.text.startswith(prefix) for line in lines)
            after = lines[-1].id
        return count

    def _finish(self, uri: str, diagnosis: Diagnosis) -> None:
        lines = last_lines(self._cluster, diagnosis)
        # The store has the last word: a pod may be deleted or evicted just after its last write.
        is_stored = record_artifact(self._installation, self._run, uri, cache_hit=False)
        pod_leases.end(self._installation, self._run, uri)
        if is_stored:
            return
        if diagnosis.state == "done":
            raise PermanentError(
                f"The prepare pod succeeded, but {uri} has no manifest.",
                f"Check that the secret {PREPARE_SECRET} names Airflow's S3 endpoint.",
            )
        kind = PaddockError if diagnosis.is_transient else PermanentError
        raise kind(with_last_lines(diagnosis.detail, lines), diagnosis.hint)
