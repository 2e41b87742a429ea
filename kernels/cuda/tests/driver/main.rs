//! The tests that need a process of their own: of how NVIDIA's libraries are found, and of what goes wrong on a GPU.
//! They run on the stand-in for the driver, with the real NVRTC.

mod broken;
mod gpu;
mod loading;
mod setting;
