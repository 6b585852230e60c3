//! Names the kind of a text file, for errors about one that was given in another's place.

/// (words that all appear in it, what it is). The first match wins.
const KINDS: [(&[&str], &str); 24] = [
    (&["\"compounded_"], "a NetQ topology graph"),
    (&["\"DomainUUID\""], "a list of NMX compute nodes"),
    (&["\"source_guid\""], "a list of UFM links"),
    (&["\"lldp\""], "lldpctl's output"),
    (&["{\"node\":"], "a file of agents' reports"),
    (&["<nvidia_smi_log"], "nvidia-smi's XML"),
    (&["<html"], "a web page"),
    (&["<?xml"], "XML"),
    (&["version https://git-lfs"], "a Git LFS pointer"),
    (&["vendid=", "guid="], "an ibnetdiscover dump"),
    (&["SW ", " 0x", " ( '"], "an ibnetdiscover port list"),
    (&["==("], "iblinkinfo's output"),
    (&[" : 0x", " ports "], "a list of devices without their cables (ibnetdiscover -l, ibnodes)"),
    (&["CA '", "Number of ports"], "ibstat's output"),
    (&["hca_id:"], "ibv_devinfo's output"),
    (&["START_NODES"], "ibdiagnet's database (use its ibdiagnet2.ibnetdiscover)"),
    (&["SystemGUID:", "PN:"], "a subnet manager's .lst file"),
    (&["Hca", "Switch", "\"["], "an ibsim network"),
    (&["SwitchName="], "a Slurm topology.conf"),
    (&["BlockName="], "a Slurm topology.conf"),
    (&["- topology:"], "a Slurm topology.yaml"),
    (&["NodeName="], "a slurm.conf"),
    (&["GPU0", "NV", "Affinity"], "the output of nvidia-smi topo"),
    (&["apiVersion:", "kind:"], "a Kubernetes manifest"),
];

/// What the start of `text` looks like, as in "this looks like ...".
pub fn kind(text: &str) -> Option<&'static str> {
    let head = text[..text.floor_char_boundary(16 << 10)].trim_start();
    let known = KINDS.iter().find(|(marks, _)| marks.iter().all(|mark| head.contains(mark)));
    let first = head.lines().find(|line| !line.starts_with('#') && !line.is_empty()).unwrap_or("");
    let is_uuid = |word: &str| word.len() == 36 && word.parse::<crate::ClusterUuid>().is_ok();
    known.map(|row| row.1).or_else(|| {
        let array = head.strip_prefix('[').map(str::trim_start);
        if head.starts_with('{') || array.is_some_and(|rest| rest.starts_with(['{', '"', ']'])) {
            Some("JSON")
        } else if first.starts_with("0x") && first.contains('"') {
            Some("a node name map")
        } else {
            first.split([' ', ',']).any(is_uuid).then_some("a file of NVLink domains")
        }
    })
}
