//! Splitting by hardware and by process sets.

use amlink_mpi::internal::hardware::{RESOURCES, largest_dividing_resource, resources_in_use};

use super::CommObject;
use crate::mpi::hints::RESOURCE_TYPE;
use crate::mpi::prelude::*;

const PREFIX: &str = "hwloc://";
const SHARED_MEMORY: &str = "mpi_shared_memory";

/// The kind of resource that a split goes by, as the new communicator's info will name it.
fn resource_type(comm: &CommObject, split_type: Int, info: Info) -> Result<Option<String>> {
    Ok(match split_type {
        COMM_TYPE_SHARED => Some(SHARED_MEMORY.into()),
        COMM_TYPE_HW_UNGUIDED => {
            largest_dividing_resource(comm)?.map(|kind| format!("{PREFIX}{}", RESOURCES[kind]))
        }
        COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED => info.text("mpi_hw_resource_type")?,
        UNDEFINED => None,
        _ => return Err(ErrorClass::Arg.because(format_args!("{split_type} is no type of split")).into()),
    })
}

functions! {
    fn Comm_split_type(comm: Comm, split_type: Int, key: Int, info: Info, newcomm: New<Comm>) on comm {
        let resource = resource_type(&*comm.get()?, split_type, info)?;
        let set = info.hint(b"mpi_pset_name")?.filter(|_| split_type == COMM_TYPE_RESOURCE_GUIDED);
        comm.derive(newcomm, |comm| {
            let color = match resource.as_deref() {
                Some(SHARED_MEMORY) => return Ok(comm.split_shared(key.into())?),
                Some(name) => {
                    let kind = RESOURCES.iter().position(|known| name.trim_start_matches(PREFIX).eq_ignore_ascii_case(known));
                    kind.and_then(|kind| resources_in_use()[kind])
                }
                // Sets do not overlap, so the first member tells one from another.
                None => match set.and_then(|name| crate::mpi::session::process_set(&name)) {
                    Some(set) => comm.group().intersection(&set).translate_ranks(&[0], comm.group())?[0],
                    None => None,
                },
            };
            Ok(comm.split_by_color_with_key(color, key.into())?)
        })?;
        let made = newcomm.read()?;
        if let Some((made, name)) = made.find().zip(resource) {
            // The standard has the caller's own info object say what was chosen.
            if split_type == COMM_TYPE_HW_UNGUIDED && info != INFO_NULL && info != INFO_ENV {
                info.set(b"mpi_hw_resource_type", name.as_bytes())?;
            }
            made.hints.set(&RESOURCE_TYPE, name);
        }
        made.take_hints(info)
    }
    fn Get_hw_resource_info(hw_info: New<Info>) {
        let kinds = RESOURCES.iter().zip(resources_in_use());
        Info::give(kinds.map(|(name, used)| (format!("{PREFIX}{name}"), used.is_some().to_string())).collect(), hw_info)
    }
}
