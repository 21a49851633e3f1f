CPU_HANDLER: object
GPU_HANDLER: object
