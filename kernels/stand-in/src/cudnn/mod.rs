//! cuDNN's graph API. Descriptors only hold their attributes, and a plan runs its graph one operation at a time.

mod real;
mod reference;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{ptr, slice};

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::{self as Name, *};
use cudarc::cudnn::sys::cudnnBackendAttributeType_t::{self as Type, *};
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t as Kind;
use cudarc::cudnn::sys::cudnnBackendNumericalNote_t::{self as Note, *};
use parking_lot::Mutex;

use self::real::Twin;
use self::reference::Graph;
use crate::cublas::Handle;
use crate::driver::memory::{self, Address, POISON};
use crate::driver::stream::Stream;
use crate::{SUCCESS, Status, answer, leak, trace};

/// What every engine of our own asks for, so that its workspace is checked.
const WORKSPACE: i64 = 64;
/// Our own engines, in the order in which they are proposed. So a caller that ignores the notes gets caught.
const ENGINES: [&[Note]; 3] = [&[CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC], &[CUDNN_NUMERICAL_NOTE_TENSOR_CORE], &[]];

enum Attribute {
    Bytes(Vec<u8>),
    Links(Vec<Arc<Descriptor>>),
}

/// A handle on it is a pointer of an `Arc`.
struct Descriptor {
    kind: Kind,
    attributes: Mutex<HashMap<Name, Attribute>>,
    is_final: AtomicBool,
    /// The same descriptor in the real cuDNN, if that is in use.
    twin: Option<Twin>,
}

fn size_of_type(of: Type) -> usize {
    match of {
        CUDNN_TYPE_BOOLEAN | CUDNN_TYPE_CHAR => 1,
        CUDNN_TYPE_INT64 | CUDNN_TYPE_DOUBLE | CUDNN_TYPE_VOID_PTR | CUDNN_TYPE_HANDLE => 8,
        _ => 4,
    }
}

impl Descriptor {
    /// An attribute's values, or none if it has not been set.
    fn list<T: Copy>(&self, name: Name) -> Vec<T> {
        let attributes = self.attributes.lock();
        let Some(Attribute::Bytes(bytes)) = attributes.get(&name) else { return Vec::new() };
        assert!(bytes.len().is_multiple_of(size_of::<T>()), "{name:?} has another type");
        bytes.chunks(size_of::<T>()).map(|value| unsafe { value.as_ptr().cast::<T>().read_unaligned() }).collect()
    }

    fn value<T: Copy>(&self, name: Name) -> T {
        let [value] = self.list(name)[..] else { panic!("{:?} needs one {name:?}", self.kind) };
        value
    }

    fn links(&self, name: Name) -> Vec<Arc<Descriptor>> {
        if let Some(Attribute::Links(links)) = self.attributes.lock().get(&name) { links.clone() } else { Vec::new() }
    }

    fn link(&self, name: Name) -> Arc<Descriptor> {
        self.links(name).pop().unwrap_or_else(|| panic!("{:?} lacks {name:?}", self.kind))
    }

    fn set<T: Copy>(&self, name: Name, values: &[T]) {
        let bytes = unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        self.attributes.lock().insert(name, Attribute::Bytes(bytes.to_vec()));
    }

    fn set_links(&self, name: Name, links: Vec<Arc<Descriptor>>) {
        self.attributes.lock().insert(name, Attribute::Links(links));
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetVersion() -> usize {
    91_900
}

#[unsafe(no_mangle)]
extern "C" fn cudnnCreate(to: &mut *mut Handle) -> Status {
    leak(to, Handle::default())
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetStream(handle: &mut Handle, stream: &'static Stream) -> Status {
    answer(handle, Handle(Some(stream)))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendCreateDescriptor(kind: Kind, to: &mut *const Descriptor) -> Status {
    let descriptor = Descriptor { kind, attributes: Mutex::default(), is_final: false.into(), twin: Twin::new(kind) };
    answer(to, Arc::into_raw(Arc::new(descriptor)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudnnBackendDestroyDescriptor(descriptor: *const Descriptor) -> Status {
    Arc::decrement_strong_count(descriptor);
    SUCCESS
}

unsafe fn descriptors_at(handles: *const u8, count: usize) -> Vec<Arc<Descriptor>> {
    let share = |index| {
        let handle = *handles.cast::<*const Descriptor>().add(index);
        Arc::increment_strong_count(handle);
        Arc::from_raw(handle)
    };
    (0..count).map(share).collect()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudnnBackendSetAttribute(
    own: &Descriptor,
    name: Name,
    of: Type,
    count: usize,
    values: *const u8,
) -> Status {
    assert!(!own.is_final.load(Relaxed), "{name:?} is set too late");
    if of != CUDNN_TYPE_BACKEND_DESCRIPTOR {
        own.set(name, slice::from_raw_parts(values, count * size_of_type(of)));
        return own.twin.as_ref().map_or(SUCCESS, |twin| twin.set(name, of, count, values));
    }
    let links = descriptors_at(values, count);
    assert!(links.iter().all(|link| link.is_final.load(Relaxed)), "{name:?} is not final");
    let twins = Twin::handles(&links);
    own.set_links(name, links);
    own.twin.as_ref().map_or(SUCCESS, |twin| twin.set(name, of, count, twins.as_ptr().cast()))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendFinalize(own: &Descriptor) -> Status {
    own.is_final.store(true, Relaxed);
    match own.kind {
        Kind::CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR => own.set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, real::H100),
        Kind::CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR => {
            own.set(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, &[WORKSPACE])
        }
        _ => {}
    }
    own.twin.as_ref().map_or(SUCCESS, |twin| twin.finalize(own))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudnnBackendGetAttribute(
    own: &Descriptor,
    name: Name,
    of: Type,
    capacity: usize,
    count: &mut usize,
    to: *mut u8,
) -> Status {
    assert!(own.is_final.load(Relaxed), "{name:?} is read too early");
    if of != CUDNN_TYPE_BACKEND_DESCRIPTOR {
        let bytes = own.list::<u8>(name);
        if capacity > 0 {
            ptr::copy(bytes.as_ptr(), to, bytes.len().min(capacity * size_of_type(of)));
        }
        return answer(count, bytes.len() / size_of_type(of));
    }
    let room = descriptors_at(to, capacity);
    room.iter().for_each(|descriptor| descriptor.is_final.store(true, Relaxed));
    if name == CUDNN_ATTR_ENGINECFG_ENGINE {
        room[0].set(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, &own.list::<u32>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE));
        return answer(count, 1);
    }
    // A proposal stands for its engine too, and holds that one's graph and notes.
    assert_eq!(name, CUDNN_ATTR_ENGINEHEUR_RESULTS);
    room.iter().for_each(|config| {
        config.set_links(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, own.links(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH))
    });
    if let Some(twin) = &own.twin {
        return twin.propose(&room, count);
    }
    room.iter().zip(ENGINES).for_each(|(config, notes)| config.set(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, notes));
    answer(count, ENGINES.len())
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendExecute(handle: &Handle, plan: &Descriptor, data: &Descriptor) -> Status {
    let config = plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    let has = |note: Note| config.list::<u32>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE).contains(&(note as u32));
    assert!(!has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC), "this engine's results would not repeat");
    let ids = data.list::<i64>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    let addresses = ids.into_iter().zip(data.list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)).collect();
    let graph =
        Graph::new(&config.link(CUDNN_ATTR_ENGINE_OPERATION_GRAPH), &addresses, has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE));
    let workspace: Address = data.value(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    let workspace_len: usize = plan.value(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    handle.later(move || {
        let workspace = memory::bytes(workspace, workspace_len);
        if trace::is_on() {
            return graph.trace();
        }
        workspace.fill(POISON);
        graph.run();
    })
}
