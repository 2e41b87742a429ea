//! The code that finds NVIDIA's libraries and talks to a real GPU, against stand-ins for them. NVRTC is the real one.

mod cudnn;
mod gpu;
mod loading;
#[path = "../emulated/nccl.rs"]
mod nccl;
mod stand_ins;
