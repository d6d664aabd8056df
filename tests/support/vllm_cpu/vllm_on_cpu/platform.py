from vllm.platforms.cpu import CpuPlatform


class Platform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        """This wheel has none for a CPU."""

    @classmethod
    def register_triton_kernel_overrides(cls):
        """Interpret the GPU's kernels instead."""

    @classmethod
    def check_and_update_config(cls, config):
        scheduler, parallel = config.scheduler_config, config.parallel_config
        # The parent would turn off async scheduling, whose faults the tests are after, and move
        # the worker to a process that they cannot look into.
        wanted = scheduler.async_scheduling, parallel.distributed_executor_backend
        super().check_and_update_config(config)
        scheduler.async_scheduling, parallel.distributed_executor_backend = wanted

        parallel.worker_cls = "vllm_on_cpu.worker.CPUWorker"
        config.compilation_config.custom_ops = ["none"]
        config.kernel_config.enable_jit_warmup = False
