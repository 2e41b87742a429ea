//! Has the real cuDNN judge each descriptor, propose the engines and build the plans, for an H100 that is not there.
//!
//! cuDNN can do that from a description of the GPU in place of a handle. It still needs a `libcuda.so.1` that pretends
//! to load kernels, which `scripts/stand-in` makes. Release 9.19 takes this description, but later ones refuse it.

use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, LazyLock};
use std::{env, ptr};

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::{self as Name, *};
use cudarc::cudnn::sys::cudnnBackendAttributeType_t::{self as Type, *};
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::{self as Kind, *};

use super::Descriptor;
use crate::{SUCCESS, Status};

/// The public specifications of an H100 SXM, in the form in which cuDNN describes a device.
pub(super) const H100: &[u8] = br#"{"deviceVer":900,"multiProcessorCount":132,"warpSize":32,
"maxSharedMemoryPerBlock":49152,"maxSharedMemoryPerBlockOptin":232448,"oversizedSharedMemoryPerBlock":0,
"reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,"maxCtasPerSM":32,"maxThreadsPerBlock":1024,
"maxThreadsPerSM":2048,"regsPerBlock":65536,"totalGlobalMem":85029158912,"smClockRateKHz":1980000,
"l2CacheSize":52428800,"maxBlockSize":[1024,1024,64],"memClockRateKHz":2619000,"maxGridSize":[2147483647,65535,65535],
"supportCoopLaunch":1,"pciDeviceId":0,"isTccDriver":0,"cudaDeviceId":0,"driverVer":13000,
"deviceName":"NVIDIA H100 80GB HBM3"}"#;

static LIBRARY: LazyLock<Option<libloading::Library>> = LazyLock::new(|| {
    env::var_os("STAND_IN_CUDNN").map(|path| unsafe { libloading::Library::new(path) }.expect("the real cuDNN loads"))
});

static DEVICE: LazyLock<Twin> = LazyLock::new(|| {
    let device = Twin::create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    device.set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, H100.len(), H100.as_ptr());
    assert_eq!(device.close(), SUCCESS, "cuDNN refuses the description of the GPU");
    device
});

/// Calls a function of the real library.
macro_rules! real {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        let library = LIBRARY.as_ref().expect("there are twins only beside the real cuDNN");
        unsafe {
            let function = library.get::<unsafe extern "C" fn($($type),*) -> Status>(stringify!($name));
            function.expect("cuDNN has the function")($($argument),*)
        }
    }};
}

/// The handle of a descriptor in the real library.
pub(super) struct Twin(usize);

impl Twin {
    /// The data of a run and the description of a handle have none, since nothing runs there.
    pub(super) fn new(kind: Kind) -> Option<Self> {
        let is_planned = !matches!(kind, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR | CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
        (is_planned && LIBRARY.is_some()).then(|| Self::create(kind))
    }

    fn create(kind: Kind) -> Self {
        let mut handle = 0;
        assert_eq!(real!(cudnnBackendCreateDescriptor(kind => Kind, &mut handle => *mut usize)), SUCCESS);
        Self(handle)
    }

    pub(super) fn handles(descriptors: &[Arc<Descriptor>]) -> Vec<usize> {
        descriptors.iter().filter_map(|descriptor| Some(descriptor.twin.as_ref()?.0)).collect()
    }

    pub(super) fn set(&self, name: Name, of: Type, count: usize, values: *const u8) -> Status {
        if of == CUDNN_TYPE_HANDLE {
            return SUCCESS;
        }
        let status = real!(cudnnBackendSetAttribute(
            self.0 => usize, name => Name, of => Type, count => usize, values => *const u8
        ));
        assert_eq!(status, SUCCESS, "cuDNN refuses {name:?}: {}", last_error());
        status
    }

    fn get<T>(&self, name: Name, of: Type, room: &mut [T], count: &mut usize) -> Status {
        let to = if room.is_empty() { ptr::null_mut() } else { room.as_mut_ptr().cast() };
        real!(cudnnBackendGetAttribute(
            self.0 => usize, name => Name, of => Type, room.len() => usize, count => *mut usize, to => *mut c_void
        ))
    }

    fn close(&self) -> Status {
        real!(cudnnBackendFinalize(self.0 => usize))
    }

    /// A plan gives its `own` descriptor the real workspace.
    pub(super) fn finalize(&self, own: &Descriptor) -> Status {
        let device = match own.kind {
            CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR => Some(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP),
            CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR => Some(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP),
            _ => None,
        };
        if let Some(name) = device {
            self.set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (&raw const DEVICE.0).cast());
        }
        let status = self.close();
        if status != SUCCESS {
            eprintln!("cuDNN refuses a {:?}: {}", own.kind, last_error());
        } else if own.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR {
            let mut workspace = [0i64];
            assert_eq!(
                self.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &mut workspace, &mut 0),
                SUCCESS
            );
            own.set(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, &workspace);
        }
        status
    }

    /// Fills `configs` with the proposals of these heuristics, and gives each the notes of its engine.
    pub(super) fn propose(&self, configs: &[Arc<Descriptor>], count: &mut usize) -> Status {
        let links = CUDNN_TYPE_BACKEND_DESCRIPTOR;
        let status = self.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, links, &mut Self::handles(configs), count);
        for config in configs.iter().take(if status == SUCCESS { *count } else { 0 }) {
            let engine = Self::create(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
            let twin = config.twin.as_ref().expect("a proposal has a twin");
            assert_eq!(twin.get(CUDNN_ATTR_ENGINECFG_ENGINE, links, &mut [engine.0], &mut 0), SUCCESS);
            let mut notes = [0u32; 16];
            let mut len = 0;
            assert_eq!(
                engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, &mut notes, &mut len),
                SUCCESS
            );
            config.set(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, &notes[..len]);
        }
        status
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        real!(cudnnBackendDestroyDescriptor(self.0 => usize));
    }
}

fn last_error() -> String {
    let mut text = [0u8; 512];
    real!(cudnnGetLastErrorString(text.as_mut_ptr().cast() => *mut c_char, text.len() => usize));
    CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
}
