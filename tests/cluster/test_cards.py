"""What a job does when its card is unusable or full. No card is needed."""

import logging
from dataclasses import replace
from itertools import pairwise

import pytest
import ray
import torch

import bdecf
from bdecf.config.loading import load_config
from bdecf.distributed import worker
from bdecf.distributed.capacity import Slots, spare_workers
from bdecf.distributed.gpu_memory import OutOfGpuMemoryError
from bdecf.distributed.jobs import InProcess, Job, gather
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.protocol import Task
from bdecf.nn.encoders import EncoderSize, RecurrentEncoder, Window
from bdecf.trainers.learner.trainer import LearnerTrainer
from bdecf.training.fit_jobs import _is_too_small_to_share
from tests.support import LAST_ITEM, ratings, rows_of, train_briefly


def test_a_gpu_that_torch_cannot_use_is_an_error_with_the_cause(monkeypatch):
    monkeypatch.delenv(worker.PRETEND_GPUS, raising=False)
    monkeypatch.setattr(ray, "get_gpu_ids", lambda: [0])
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(bdecf.TrainingError, match=r"Ray counts a GPU.* for the CPU alone"):
        worker.this_placement()

    def fail(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old.\nMore advice.")

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(bdecf.TrainingError, match=r"is too old\. Mend"):
        worker.this_placement()


def test_a_gpu_that_is_full_at_the_start_is_told_from_an_unusable_one(monkeypatch):
    def fail(*_, **__):
        raise torch.AcceleratorError("CUDA error: out of memory\nMore advice.")

    monkeypatch.delenv(worker.PRETEND_GPUS, raising=False)
    monkeypatch.setattr(ray, "get_gpu_ids", lambda: [3])
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(OutOfGpuMemoryError, match=r"GPU 3 on .* too little free memory"):
        worker.this_placement()


@pytest.mark.parametrize("encoder", ["recency", "attention", "row"])
def test_a_batch_in_parts_gives_the_whole_batchs_step(encoder):
    settings = LearnerSettings(
        encoder=encoder,
        width=8,
        hidden=8,
        dropout=0.2,
        batch_users=12,
        max_steps=3,
        precision="fp32",
    )
    task, figures = Task("solo", rows_of(ratings()), 0), []
    for asked, taken in ((1, 1), (2, 2), (5, 6), (16, 12)):
        trainer = LearnerTrainer(settings, replace(task, batch_parts=asked))
        assert trainer.batch_parts == taken
        figures.append(trainer.train_epoch())
    assert figures[1:] == [pytest.approx(figures[0], rel=1e-3)] * 3


def test_a_fit_that_runs_out_of_memory_goes_on_with_smaller_batches(monkeypatch):
    terms, sizes = LearnerTrainer._elbo_terms, []

    def small_card(self, batch, *others):
        sizes.append(len(batch.user_weights))
        if sizes[-1] > 4:
            raise torch.OutOfMemoryError
        return terms(self, batch, *others)

    monkeypatch.setattr(LearnerTrainer, "_elbo_terms", small_card)
    members = {"solo": {"batch_users": 16, "max_steps": 2}}
    assert (
        train_briefly(ratings(), settings=LAST_ITEM | {"members": members}).recommend("u0").shape[0]
        == 10
    )
    assert sizes[:4] == [16, 8, 4, 4]


def failing(*errors):
    """A job that raises each error while it handles the one before."""

    def job(placement):
        for earlier, later in pairwise(errors):
            later.__context__ = earlier
        raise errors[-1]
        yield

    return [Job("Member ease", job, ())]


@pytest.mark.parametrize(
    "errors",
    [
        [torch.OutOfMemoryError()],
        [torch.AcceleratorError("CUDA error: out of memory\nCUDA kernel errors might be...")],
        [RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(h)`")],
        [RuntimeError("CUDA error: HIPBLAS_STATUS_ALLOC_FAILED when calling `hipblasCreate(h)`")],
        [RuntimeError("CUDA driver error: out of memory")],
        [RuntimeError("cusolver error: CUSOLVER_STATUS_ALLOC_FAILED, when calling `x`")],
        [RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED")],
        [RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED")],
        [RuntimeError("Triton Error [CUDA]: out of memory")],
        [torch.OutOfMemoryError(), torch.AcceleratorError("CUDA error: operation failed due to")],
    ],
)
def test_a_job_that_cannot_shrink_is_named_however_a_full_gpu_shows(errors):
    with pytest.raises(OutOfGpuMemoryError, match="Member ease ran out of GPU memory"):
        gather(InProcess(), failing(*errors))


@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
        torch.AcceleratorError("CUDA error: device-side assert triggered"),
        RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
        MemoryError("out of memory"),
    ],
)
def test_no_other_error_passes_for_a_full_gpu(error):
    with pytest.raises(type(error)) as raised:
        gather(InProcess(), failing(error))
    assert raised.value is error


def test_cpu_workers_take_only_what_the_cards_workers_leave(monkeypatch):
    sizes = {"head": {"CPU": 8}, "one": {"CPU": 16, "GPU": 1}, "full": {"CPU": 8, "GPU": 2}}
    nodes = [{"NodeID": name, "Alive": True, "Resources": own} for name, own in sizes.items()]
    monkeypatch.setattr(ray, "nodes", lambda: nodes)
    assert spare_workers(Slots(12, 1, 0.25), threads=1) == {"head": 8, "one": 12, "full": 0}
    sizes["one"]["memory"] = 70
    assert spare_workers(Slots(12, 1, 0.25, memory=10), threads=1)["one"] == 3


def test_the_gru_keeps_fp32_under_autocast():
    encoder, types = RecurrentEncoder(EncoderSize(4, 4, [1.0])), []
    encoder.gru.register_forward_pre_hook(
        lambda _, inputs: types.append((torch.is_autocast_enabled("cpu"), inputs[0].dtype))
    )
    zeros = torch.zeros(2, 3, dtype=torch.long)
    with torch.autocast("cpu", torch.bfloat16):
        window = Window(zeros, zeros == 0, zeros, zeros, zeros, zeros)
        encoder(torch.ones(2, 3, 4, dtype=torch.bfloat16), window, torch.ones(2, 1, 3))
    assert types == [(False, torch.float32)]


def test_a_data_parallel_fit_is_refused_before_any_sum_is_made(monkeypatch, small_sample, tmp_path):
    monkeypatch.setattr("bdecf.training.fit_jobs.perform", lambda *_: pytest.fail("it summed"))
    ratings().to_parquet(data := tmp_path / "ratings.parquet")
    with pytest.raises(bdecf.InputError, match="needs Ray"):
        train_briefly(data, settings={"gpus_per_member": 2, "partition_rows": 1500})


def test_sharing_a_small_fit_between_gpus_is_warned_of(caplog):
    with pytest.raises(bdecf.InputError, match="needs Ray"), caplog.at_level(logging.WARNING):
        train_briefly(ratings(), settings={"gpus_per_member": 2})
    assert "gpus_per_member=2 will probably slow this run down" in caplog.text
    large = load_config("large", None, {"gpus_per_member": 2, "learner.batch_users": 1024})
    assert not _is_too_small_to_share(large, "gaussian-1", work=1e15)
