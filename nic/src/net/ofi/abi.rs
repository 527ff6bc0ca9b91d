//! The parts of libfabric's ABI 1.3 that we use. A structure that only libfabric allocates ends after the last field that we
//! touch. Each entry of a table of operations that we do not call is a `usize`.

use std::ffi::{c_char, c_int, c_void};

/// The version of the API that we ask for, which is 1.15.
pub const VERSION: u32 = 1 << 16 | 15;

/// Lists the constants, for the test that compares them with the headers.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*
        #[cfg(test)]
        const CONSTANTS: &[(&str, i128)] = &[$((stringify!($name), $name as i128)),*];
    };
}
constants! {
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_COMPLETION: u64 = 1 << 24;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_CONTEXT2: u64 = 1 << 52;
    FI_CONTEXT: u64 = 1 << 59;
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_MR_BASIC: c_int = 1;
    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;
    FI_SOCKADDR: u32 = 1;
    FI_SOCKADDR_IN6: u32 = 3;
    FI_EP_RDM: c_int = 3;
    FI_THREAD_DOMAIN: c_int = 3;
    FI_RM_ENABLED: c_int = 2;
    FI_CQ_FORMAT_MSG: c_int = 2;
    FI_WAIT_NONE: c_int = 0;
    FI_WAIT_FD: c_int = 3;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;
    FI_EAGAIN: c_int = libc::EAGAIN;
    FI_EAVAIL: c_int = 259;
}

/// Lists the offsets of the fields in the same way. Each structure says what C calls it, and whether it is `whole`.
macro_rules! structures {
    ($($name:ident = $c_name:literal, whole: $is_whole:literal { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }
        )*
        #[cfg(test)]
        const STRUCTURES: &[(&str, Option<usize>, &[(&str, usize)])] = &[$((
            $c_name,
            if $is_whole { Some(size_of::<$name>()) } else { None },
            &[$((stringify!($field), std::mem::offset_of!($name, $field))),*],
        )),*];
    };
}

pub type Context = *mut c_void;
/// Makes an object of a domain or a fabric from its attributes.
pub type Open<Parent, Attributes, Object> =
    unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Object, Context) -> c_int;

structures! {
    Info = "fi_info", whole: false {
        next: *mut Info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: *mut c_void,
        dest_addr: *mut c_void,
        handle: *mut Fid,
        tx_attr: *mut TxAttr,
        rx_attr: *mut RxAttr,
        ep_attr: *mut EpAttr,
        domain_attr: *mut DomainAttr,
        fabric_attr: *mut FabricAttr,
    }
    TxAttr = "fi_tx_attr", whole: false {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, inject_size: usize, size: usize,
    }
    RxAttr = "fi_rx_attr", whole: false {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, total_buffered_recv: usize, size: usize,
    }
    EpAttr = "fi_ep_attr", whole: false { r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize, }
    DomainAttr = "fi_domain_attr", whole: false {
        domain: *mut Domain,
        name: *mut c_char,
        threading: c_int,
        control_progress: c_int,
        data_progress: c_int,
        resource_mgmt: c_int,
        av_type: c_int,
        mr_mode: c_int,
        mr_key_size: usize,
    }
    FabricAttr = "fi_fabric_attr", whole: false { fabric: *mut Fabric, name: *mut c_char, prov_name: *mut c_char, }
    AvAttr = "fi_av_attr", whole: true {
        r#type: c_int, rx_ctx_bits: c_int, count: usize, ep_per_node: usize, name: usize, map_addr: usize, flags: u64,
    }
    CqAttr = "fi_cq_attr", whole: true {
        size: usize, flags: u64, format: c_int, wait_obj: c_int, signaling_vector: c_int, wait_cond: c_int, wait_set: usize,
    }
    CqEntry = "fi_cq_msg_entry", whole: true { op_context: Context, flags: u64, len: usize, }
    CqError = "fi_cq_err_entry", whole: false {
        op_context: Context, flags: u64, len: usize, buf: usize, data: u64, tag: u64, olen: usize, err: c_int,
        prov_errno: c_int, err_data: usize, err_data_size: usize,
    }
    OperationContext = "fi_context2", whole: true { internal: [usize; 8], }

    Fid = "fid", whole: true { fclass: usize, context: Context, ops: *const FidOps, }
    FidOps = "fi_ops", whole: false {
        size: usize,
        close: unsafe extern "C" fn(*mut Fid) -> c_int,
        bind: unsafe extern "C" fn(*mut Fid, *mut Fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut Fid, c_int, *mut c_void) -> c_int,
    }
    Fabric = "fid_fabric", whole: false { fid: Fid, ops: *const FabricOps, }
    FabricOps = "fi_ops_fabric", whole: false {
        size: usize,
        domain: Open<Fabric, Info, Domain>,
        passive_ep: usize,
        eq_open: usize,
        wait_open: usize,
        trywait: unsafe extern "C" fn(*mut Fabric, *mut *mut Fid, c_int) -> c_int,
    }
    Domain = "fid_domain", whole: false { fid: Fid, ops: *const DomainOps, mr: *const MrOps, }
    DomainOps = "fi_ops_domain", whole: false {
        size: usize,
        av_open: Open<Domain, AvAttr, Av>,
        cq_open: Open<Domain, CqAttr, Cq>,
        endpoint: Open<Domain, Info, Ep>,
    }
    MrOps = "fi_ops_mr", whole: false {
        size: usize,
        reg: unsafe extern "C" fn(*mut Fid, *const c_void, usize, u64, u64, u64, u64, *mut *mut Mr, Context) -> c_int,
    }
    Mr = "fid_mr", whole: true { fid: Fid, mem_desc: *mut c_void, key: u64, }
    Av = "fid_av", whole: true { fid: Fid, ops: *const AvOps, }
    AvOps = "fi_ops_av", whole: false {
        size: usize,
        insert: unsafe extern "C" fn(*mut Av, *const c_void, usize, *mut u64, u64, Context) -> c_int,
    }
    Cq = "fid_cq", whole: true { fid: Fid, ops: *const CqOps, }
    CqOps = "fi_ops_cq", whole: false {
        size: usize,
        read: unsafe extern "C" fn(*mut Cq, *mut CqEntry, usize) -> isize,
        readfrom: usize,
        readerr: unsafe extern "C" fn(*mut Cq, *mut CqError, u64) -> isize,
    }
    Ep = "fid_ep", whole: false { fid: Fid, ops: usize, cm: *const CmOps, msg: *const MsgOps, rma: *const RmaOps, }
    CmOps = "fi_ops_cm", whole: false {
        size: usize,
        setname: usize,
        getname: unsafe extern "C" fn(*mut Fid, *mut c_void, *mut usize) -> c_int,
    }
    MsgOps = "fi_ops_msg", whole: false {
        size: usize,
        recv: unsafe extern "C" fn(*mut Ep, *mut c_void, usize, *mut c_void, u64, Context) -> isize,
        recvv: usize,
        recvmsg: usize,
        send: unsafe extern "C" fn(*mut Ep, *const c_void, usize, *mut c_void, u64, Context) -> isize,
        sendv: usize,
        sendmsg: usize,
        inject: unsafe extern "C" fn(*mut Ep, *const c_void, usize, u64) -> isize,
    }
    RmaOps = "fi_ops_rma", whole: false {
        size: usize,
        read: usize,
        readv: usize,
        readmsg: unsafe extern "C" fn(*mut Ep, *const RmaMessage, u64) -> isize,
        write: usize,
        writev: usize,
        writemsg: unsafe extern "C" fn(*mut Ep, *const RmaMessage, u64) -> isize,
    }
    RmaMessage = "fi_msg_rma", whole: true {
        msg_iov: *const libc::iovec, desc: *mut *mut c_void, iov_count: usize, addr: u64,
        rma_iov: *const RmaRange, rma_iov_count: usize, context: Context, data: u64,
    }
    RmaRange = "fi_rma_iov", whole: true { addr: u64, len: usize, key: u64, }
}

pub type OpenFabric = unsafe extern "C" fn(*mut FabricAttr, *mut *mut Fabric, Context) -> c_int;

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    #[test]
    fn layouts_and_constants_are_those_of_the_headers() {
        if !std::path::Path::new("/usr/include/rdma/fabric.h").exists() {
            return eprintln!("SKIPPED: libfabric's headers are not installed");
        }
        let mut checks =
            Vec::from_iter(super::CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}ULL")));
        for (name, size, fields) in super::STRUCTURES {
            checks.extend(size.map(|size| format!("sizeof(struct {name}) == {size}")));
            let at = |(field, offset): &(&str, usize)| {
                format!("offsetof(struct {name}, {}) == {offset}", field.trim_start_matches("r#"))
            };
            checks.extend(fields.iter().map(at));
        }
        let headers = ["stddef", "rdma/fi_cm", "rdma/fi_endpoint", "rdma/fi_errno", "rdma/fi_rma"]
            .map(|name| format!("#include <{name}.h>\n"));
        let source = headers.concat()
            + &String::from_iter(
                checks.iter().map(|check| format!("_Static_assert({check}, \"{check}\");\n")),
            );
        let mut compiler =
            Command::new("cc").args(["-fsyntax-only", "-x", "c", "-"]).stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
