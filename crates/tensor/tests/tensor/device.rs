//! Choosing a device, on a machine with or without a GPU.

use tapegrad_tensor::{Device, ErrorKind};

#[test]
fn the_best_device_is_the_first_gpu_or_else_the_cpu() {
    match Device::cuda(0) {
        Ok(gpu) => assert_eq!(Device::best(), gpu),
        Err(error) => {
            assert_eq!((Device::best(), error.kind()), (Device::cpu(), ErrorKind::Device));
            assert!(["NVIDIA", "CUDA", "GPU"].iter().any(|word| error.message().contains(word)), "{error}");
        }
    }
}

#[test]
fn devices_parse_from_their_names() {
    assert_eq!("cpu".parse::<Device>().unwrap(), Device::cpu());
    assert_eq!("best".parse::<Device>().unwrap(), Device::best());
    assert_eq!("cuda:999".parse::<Device>().unwrap_err().kind(), ErrorKind::Device);
    for text in ["gpu", "cuda:", "cuda:-1", ""] {
        assert_eq!(text.parse::<Device>().unwrap_err().kind(), ErrorKind::Argument);
    }
}
