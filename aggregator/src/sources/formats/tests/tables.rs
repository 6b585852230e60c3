//! Node lists, name maps and domain files, as people save and type them.

use std::io::{Cursor, Write};

use topofleet_common::DomainAnswer;

use super::*;

const A: &str = "0a1b2c3d-0000-4000-8000-00000000abcd";
const ZERO: &str = "00000000-0000-0000-0000-000000000000";
const RULE: &str = "----------------";

fn answers(bytes: impl AsRef<[u8]>) -> Vec<String> {
    let read = domains(bytes.as_ref());
    let data = read
        .unwrap_or_else(|error| panic!("{error:#}\n{}", String::from_utf8_lossy(bytes.as_ref())));
    let line = |node: String, answer| match answer {
        DomainAnswer::Member(domain) => format!("{node} in {}", domain.to_string().replace(A, "A")),
        DomainAnswer::NoDomain(why) => format!("{node} none: {why}"),
        DomainAnswer::Unknown(why) => format!("{node} unknown: {why}"),
    };
    data.trays.into_iter().map(|tray| line(tray.node.unwrap().to_string(), tray.answer)).collect()
}

/// An .xlsx of these sheets, whose rows have `|` between cells. One named `hidden` is.
pub(super) fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    const TYPES: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, text: String| {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    };
    let (mut listed, mut targets) = (String::new(), String::new());
    for (at, (name, text)) in sheets.iter().enumerate() {
        let state = if *name == "hidden" { "hidden" } else { "visible" };
        listed += &format!(r#"<sheet name="{name}" sheetId="{at}" state="{state}" r:id="s{at}"/>"#);
        targets += &format!(
            r#"<Relationship Id="s{at}" Type="{TYPES}/worksheet" Target="worksheets/{at}.xml"/>"#
        );
        let mut rows = String::new();
        for (row, line) in (1..).zip(text.lines()) {
            let cells =
                ('A'..).zip(line.split('|')).map(|(column, value)| match value.parse::<f64>() {
                    Ok(_) => format!(r#"<c r="{column}{row}"><v>{value}</v></c>"#),
                    Err(_) => {
                        format!(r#"<c r="{column}{row}" t="inlineStr"><is><t>{value}</t></is></c>"#)
                    }
                });
            rows += &format!(r#"<row r="{row}">{}</row>"#, String::from_iter(cells));
        }
        add(
            &format!("xl/worksheets/{at}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        );
    }
    let main =
        format!(r#"<Relationship Id="w" Type="{TYPES}/officeDocument" Target="xl/workbook.xml"/>"#);
    add("_rels/.rels", format!("<Relationships>{main}</Relationships>"));
    add(
        "xl/workbook.xml",
        format!(r#"<workbook xmlns:r="{TYPES}"><sheets>{listed}</sheets></workbook>"#),
    );
    add("xl/_rels/workbook.xml.rels", format!("<Relationships>{targets}</Relationships>"));
    zip.finish().unwrap().into_inner()
}

#[test]
fn node_lists_read_the_same_however_they_were_made() {
    for text in [
        "gpu[01-02,07]\n",
        "\u{feff}gpu01\r\n\r\ngpu02 # spare\r\n# gpu03\r\ngpu07\r\ngpu01",
        "\"gpu01\";\"gpu02\";\u{a0}'gpu07';;\n",
        "gpu01 gpu02\ngpu07\n",
        "[root@head ~]# sinfo -h -o %N\ngpu[01-02],gpu07\nme@head:~/a$ exit\n",
        "node/gpu01\n- gpu02 slots=8\ngpu07:4\n",
        "NODELIST\ngpu[01,02],gpu07\n",
        "PARTITION AVAIL NODES STATE NODELIST\nbatch* up 2 idle gpu[01,02]\nbatch* up 1 down gpu07\n",
        "PARTITION NODES STATE NODELIST\nempty         0   n/a \nbatch*        3  idle gpu[01-02,07]\n",
        "Mon Jan 05 09:00:00 2026\nNODELIST   NODES REASON\ngpu01          1 none\ngpu02          1 bad GPU 3\ngpu07          1 none\n",
        "REASON         USER NODELIST\nbad GPU 3      root gpu[01-02]\nslow           root gpu07\n",
        "PARTITION AVAIL   NODES(A/I/O/T) NODELIST\nbatch*       up          0/3/0/3 gpu[01-02,07]\n",
        "NODELIST HOSTNAMES\ngpu01 gpu01\ngpu02 gpu02\ngpu07 gpu07\n",
        "NAME    STATUS   OS-IMAGE\ngpu01   Ready    Ubuntu 24.04\ngpu02   Ready    Ubuntu 24.04\ngpu07   NotReady none\n",
        "All our nodes\n\nRack,Hostname,Note\nr1,gpu01,\"a, b\"\n,gpu02,\nr2,gpu07,\n,,\n",
        "Nodes,,\nExported,2026-01-05,\nHOST NAME,IPv4,Type\ngpu01,192.0.2.1,Host\ngpu02,192.0.2.2,Host\ngpu07,,Node\n",
        "rack,hostname,note\nr1,gpu01\nr1,gpu02,\"two\n# lines, 19\"\" wide\n\"\nrack,hostname,note\nr2,gpu07,19\" wide\n",
        "#;Note;Node\n1;a, b;gpu01\n#N/A;;gpu02\n# 3;;gpu03\n4;;gpu07\n",
        "rack\tnode\n\tgpu01\nr1\t gpu02 \nr2\tgpu07\n",
        "GB200 NVL72,,\nRack,Hostname,U\nr1,gpu[01-02],1\nRow 2\nr2,gpu07,2\n",
        "Hostname (BMC),Node,Node (old)\nb1,gpu[01-02],a1\nb7,gpu07,a7\n",
        "Host IP     Host Name\n192.0.2.1   gpu[01-02]\n192.0.2.7   gpu07\n",
        "Node    Peer\ngpu01   gpu11\ngpu02   gpu12\ngpu07   gpu17\n",
        "#hostname,rack\ngpu[01-02],r1\ngpu07,r1\n",
        "#\tHostname\n1\tgpu[01-02]\n2\tgpu07\n",
        "# nodes, by rack\ngpu01,gpu02\ngpu07\n",
        "# hostname, or hostlist\ngpu01,gpu02\ngpu07\n",
        "| Node | Rack |\n|---|---|\n| gpu[01,02] | r1 |\n| gpu07 | r2 |\n",
    ] {
        let read = node_list(text.as_bytes()).map_err(|error| format!("{error:#}"));
        assert_eq!(read, Ok(nodes("gpu01,gpu02 gpu07").unwrap()), "{text}");
    }
}

#[test]
fn unusual_names_are_still_names() {
    for list in [
        "login\ngpu01",
        "gpu01,login,cpu1",
        "alpha beta\ngamma delta",
        "192.0.2.1\n192.0.2.2",
        "b01-b02\nb01-b03",
        "gpu[1-2],cpu[1-2]\nio1",
        "DGX[1]\nrack[1]\nn1",
    ] {
        assert_eq!(node_list(list.as_bytes()).unwrap(), nodes(list).unwrap(), "{list}");
    }
}

#[test]
fn other_text_is_not_taken_for_nodes() {
    for (text, cause) in [
        ("Compute cluster list\ngpu01\n", "line 1: \"Compute\" could be a title"),
        ("Compute\ngpu01\n", "line 1: \"Compute\" could be a title"),
        ("compute nodes\nn1 n2 n3 n4\nn5 n6 n7 n8\n", "line 1: \"compute\" could be"),
        ("node inventory\nn1 n2\nn3 n4\n", "line 1: \"node\" could be"),
        ("Nodes, GB200\nn1,n2\nn3,n4\n", "line 1: \"Nodes\" could be"),
        ("GPU  node\nn1 n2\nn3 n4\n", "line 1: \"GPU\" could be"),
        ("compute node\nn1\nn2 n3\n", "line 1: \"compute\" could be"),
        ("GB200 NVL72\nn1\nn2\n", "line 1: \"GB200\" could be a title"),
        ("node,gpus\nRack1,\nn1,4\n", "line 2: \"Rack1\" could be a title"),
        ("node,rack\nn1;r1\n", "line 2: \"n1;r1\" has other separators"),
        ("rack\tnode\nr1\tn1\nr1 n2\n", "line 3: \"r1 n2\" has other separators"),
        ("Rack,Node\n#1,n1\nr2,n2\n", "line 2: \"#1,n1\" could be a row or a comment"),
        ("n1- n8\n", "line 1: write a range in brackets"),
        ("gpu01 idle\ngpu02 idle\n", "line 1: \"idle\" could be"),
        ("gpu01\ngpu02,spare\n", "line 2: \"spare\" could be"),
        ("n1,node,r1\nn2,node,r2\n", "line 1: \"node\" could be"),
        ("Node,Name\n1,n1\n", "line 2: \"1\" is a number"),
        ("Nodes\nn1,192.0.2.1\n", "line 2: \"192.0.2.1\" seems"),
        ("n1,host\nn2,gpu1\n", "line 1: \"host\" could be"),
        ("PARTITION STATE NODELIST\na up n1\nb n2\n", "line 3: \"b n2\" does not line up"),
        ("n1 to n8\n", "line 1: \"to\" could be"),
        ("n1 - n8\n", "line 1: write a range in brackets"),
        ("n1..n8\n", "line 1: write a range in brackets"),
        ("r1-t1-r1-t4\nn5\n", "line 1: \"r1-t1-r1-t4\" could be a range"),
        ("n1,192.0.2.1\n", "line 1: \"192.0.2.1\" seems to be in another column"),
        ("192.0.2.1 n1\n", "line 1: \"n1\" seems to be in another column"),
        ("n1,r1\nn2,r2\n", "line 1: \"r1\" seems to be in another column"),
        ("alpha idle\nbeta idle\n", "line 2: \"idle\" seems"),
        ("node,gpus\nn1,4\nTotal,4\n", "line 3: \"Total\" could be"),
        ("n1\nhostname\nn2\n", "line 1: \"n1\" stands above the headings"),
        ("Name,Rack,name\nn1,r1,n2\n", "line 1: two columns are headed \"Name\""),
        ("note,node\n,n1\nnew, spare,n2\n", "line 3: it has 3 cells under 2 headings"),
        ("node,note\nn1,\"new\nn2,\n", "line 2: a quote in"),
        ("gpu01\ngpu[02-\n", "line 2"),
        ("\nNodeName=gpu[01-02] CPUs=8\n", "line 2: \"NodeName=gpu01\" is not a node name"),
        ("rack,hostname,note\n", "names no node"),
        ("# none yet\n", "names no node"),
        (&"n[1-60000]\n".repeat(20), "line 18: it is over the limit"),
    ] {
        refuses(node_list(text.as_bytes()), cause);
    }
}

#[test]
fn a_workbook_is_read_as_its_one_table() {
    let read = |sheets: &[_]| node_list(&workbook(sheets)[..]);
    let (table, both) =
        ("Our nodes\n\n|Note|Hostname\n|a, \"b\"|n1\n||n2", nodes("n1,n2").unwrap());
    assert_eq!(
        read(&[("Legend", "Red|down"), ("Racks", table), ("hidden", "node\nn9")]).unwrap(),
        both
    );
    assert_eq!(read(&[("Plain", "n1\nn2"), ("Empty", "")]).unwrap(), both);
    assert_eq!(read(&[("Numbered", "Nodes\n#|Host\n#1|n1\n2|n2")]).unwrap(), both);
    refuses(node_list(&workbook(&[("Cut", table)])[..200]), "it is a damaged");
    refuses(read(&[("New", table), ("Old", table)]), "the sheets \"New\", \"Old\" all have");
    refuses(read(&[("Racks", "node\nn1\n\nn[2")]), "sheet \"Racks\": line 4");
    assert_eq!(
        answers(workbook(&[("S", &format!("Clique|Node|UUID\n32766|n1|{A}"))])),
        ["n1 in A.32766"]
    );
    refuses(name_map(&workbook(&[("S", "guid|name\n2481020300001234|n1")])[..]), "is not a GUID");
}

#[test]
fn name_maps_read_the_same_however_they_were_made() {
    for text in [
        "# GUID, name\n0x0002c90300000a00 \"gpu01 mlx5_0\" # rack \"1\"\n",
        "0x2C90300000A00\t\u{201c}gpu01 mlx5_0\u{201d}\r\n0x2c90300000a00\"gpu01 mlx5_0\"",
        "\"0x0002c90300000a00\",\"\"\"gpu01 mlx5_0\"\"\"\n0x2c90300000a00;gpu01 mlx5_0;;\n",
        "GUID;Name\n0002:c903:0000:0a00;gpu01 mlx5_0;\n",
        "port guid, node guid, name\n0x2c90300000a00, 0x2c90300000a01, gpu01 mlx5_0\n",
        "guid name\n0x2c90300000a00 \"gpu01 mlx5_0\"\n",
        "guid,name,note\n0x2c90300000a00,gpu01 mlx5_0,new\n0x2c90300000b00,,spare\n",
        "Adapters\nHCA,Host,Port GUID\nmlx5_0,gpu01,0x2c90300000a00\n",
    ] {
        let expected = [(Guid(0x2_c903_0000_0a00), "gpu01 mlx5_0".into())].into();
        assert_eq!(
            name_map(text.as_bytes()).map_err(|error| format!("{error:#}")),
            Ok(expected),
            "{text}"
        );
    }
    let read = |text: &str| name_map(text.as_bytes());
    refuses(read("0x1 \"a\"\n0x1 \"b\"\n"), "line 2: 0x0000000000000001 is named both");
    refuses(read("0x1 \"a\"\n0x2 \"gpu0"), "line 2");
    refuses(read("0x1,r1,gpu01\n"), "a table needs the headings");
    refuses(read("0x1\tgpu01\tnew\n"), "a table needs the headings");
    refuses(read(""), "it is empty");
    refuses(read("2E15 a\n"), "line 1");
    refuses(read("guid,name\n2.48E+15,a\n"), "line 2");
}

#[test]
fn a_name_maps_host_with_a_device_must_be_able_to_name_a_node() {
    let error = name_map("guid,host,device\n0x1,gpü1,mlx5_0\n".as_bytes()).unwrap_err();
    assert!(format!("{error:#}").starts_with("line 2: \"gpü1\" is not a node name"), "{error:#}");
}

#[test]
fn domain_files_read_the_same_however_they_were_made() {
    let gpu = "GPU UUID : GPU-5e6f7a8b-1111-4222-8333-444455556666\nRack GUID : 5e6f7a8b-1111-4222-8333-444455556666\nFabric\nState : Completed";
    for text in [
        format!("n1: {A}, 7\nn2: {A}, 7\nn1: {A}, 7\nn3: {A}, 8"),
        format!("n1, n2: {A}, 7\nn3: {A}.8\n"),
        format!(
            "n[1-2]: index, fabric.cliqueId, fabric.clusterUuid\nn[1-2]: 0, 7, {A}\nn3: 1, 8, {A}\n"
        ),
        format!(
            "{RULE}\nn[1-2] (2)\n{RULE}\n{A}, 7\n{A}, 7\n{RULE}\nn3\n{RULE}\nNotice: hello\n{A}, 8\n"
        ),
        format!("n1,n2:   CliqueId : 7\nn3: CliqueId : 8\nn[1-3]:   ClusterUUID   : {A}\n"),
        format!(
            "{RULE}\nn[1-3]\n{RULE}\n{RULE}\nn1,n2\n{RULE}\n{gpu}\nClusterUUID : {A}\nCliqueId : 7\nn3: {A}, 8\n"
        ),
        format!(
            "$ pdsh -a nvidia-smi\nn1: Warning: new key\nn1: {A}, 7\nn2: [N/A], [N/A]\nn2: {A}, 7\nn3: {ZERO}, 0\nn3: {A}, 8\n"
        ),
        format!("n1;{A};7\n\"n2\",\"{}\",\"7\"\nn3   {A}.8\n", A.to_uppercase()),
        format!("n[1,2],{A},7\nn3 {A} 8 # new\n"),
        format!("\"n1, n2\",{A},7\nn3,{A},8\n"),
        format!("#node,uuid,slot,clique\nn[1-2],{A},1,7\nn3,{A},2,8\n"),
        format!("Node  Cluster UUID  Clique ID\nn[1-2]  {A}  7\nn3  {A}  8\n"),
        format!(
            "n1: name, fabric.clusterUuid, fabric.cliqueId\nn[1-2]: NVIDIA GB200, {A}, 7\nn3: NVIDIA GB200, {A}, 8\n"
        ),
        format!(
            "{RULE}\nn[1-2]\n{RULE}\nindex, name, fabric.clusterUuid, fabric.cliqueId\n0, NVIDIA GB200, {A}, 7\nn3: {A}, 8\n"
        ),
        format!("clique,uuid,node\n7,{A},n1\n7,{A},n2\n8,{A},n3\n"),
        format!("rack,node,uuid,clique\nr1,n1,{A},7\nr1,n2,{A},7.0\n,,,\nr1,n3,{A},8\n"),
        format!("NVLink;;;\nHost;Cluster UUID;Slot;Clique ID\nn[1-2];{A};1;7\nn3;{A};2;8\n"),
        format!(
            "NAME   STATUS   GPU.CLIQUE\nn1     Ready    {A}.7\nn2     Ready    {A}.7\nn3     Ready    {A}.8\n"
        ),
    ] {
        assert_eq!(answers(&text), ["n1 in A.7", "n2 in A.7", "n3 in A.8"], "{text}");
    }
}

#[test]
fn a_node_without_kubectls_label_gave_no_answer() {
    let text = format!("NAME   VERSION   GPU.CLIQUE\nn1     v1.34.3   {A}.7\nn2     v1.34.3   \n");
    assert_eq!(answers(text), ["n1 in A.7", "n2 unknown: it gave no answer"]);
}

#[test]
fn only_a_definite_answer_takes_a_tray_out_of_its_domain() {
    let text = format!(
        "n1: {A}, 7\nn1: {A}, 8\nn2: {ZERO}, 0\nn3: [N/A], [N/A]\nn4: Failed to initialize NVML: Unknown Error\n\
         pdsh@head: n4: ssh exited with exit code 255\nclush: n5: command timeout\nssh: no route\n\
         {RULE}\npdsh@head\n{RULE}\nn6: connect: refused\n"
    );
    let expected = [
        "n1 none: its GPUs are in different domains",
        "n2 none: its GPUs report no multi-node domain",
        "n3 unknown: nvidia-smi says N/A",
        "n4 unknown: Failed to initialize NVML: Unknown Error",
        "n5 unknown: command timeout",
        "n6 unknown: connect: refused",
    ];
    assert_eq!(answers(&text), expected);
}

#[test]
fn a_domain_file_that_could_be_misread_is_refused() {
    let first = format!("n1: {A}, 32766\nn2: {A}, 32766\n");
    for (text, cause) in [
        (format!("{A}, 7\n"), "line 1: \"0a1b"),
        (format!("{first}n3: {}", &A[..20]), "line 3: \"0a1b2c3d-0000-4000-8\" is not a whole"),
        (format!("{first}n3: {}", &A[..5]), "line 3: \"0a1b2\" is not a whole"),
        (format!("{first}n3: {}, 32766\n", A.replacen('0', "O", 1)), "line 3: \"Oa1b"),
        (
            format!("{first}n3: {}, 32766\n", A.replace("2c", "2e")),
            "line 3: 0a1b2e3d-0000-4000-8000-00000000abcd is nearly",
        ),
        (format!("{first}n3: {}, 32766\n", A.replace("2c", "c2")), "is it mistyped?"),
        (format!("{first}n3: {A},"), "line 3: the cluster UUID has no clique"),
        (format!("{first}n3: {A}, 327"), "line 3: it ends early"),
        (format!("{first}n3: ClusterUUID : {A}\n"), "n3: it has only one of"),
        (format!("n1: 0, {A}\n"), "line 1: \"0, 0a1b"),
        (format!("n1: {A}, 3, 7\n"), "abcd, 3, 7\" is not \"cluster-uuid"),
        (format!("2026-01-05 09:00:00 n1: {A}, 7\n"), "line 1: \"2026"),
        (format!("Jan5 n1: {A}, 7\n"), "line 1: only one node or hostlist"),
        (format!("2026-01-05T09:00:00Z n1: {A}, 7\n"), "remove any time stamp"),
        (format!("{first}n3: {}, 32766\n", A.replace('-', " ")), "line 3: \"0a1b2c3d 0000"),
        (format!("{first}n3: {} 32766\n", &A[2..]), "line 3: \"1b2c3d-"),
        (format!("{first}n3: {A} : 32766\n"), "line 3: \"0a1b"),
        (
            first.repeat(4) + &format!("n3: {}, 32766\n", A.replace("2c", "2e")).repeat(4),
            "is it mistyped?",
        ),
        (format!("{first}n3-n8: {A}, 7\n"), "line 3: \"n3-n8\" could be a range"),
        (format!("n3..n8: {A}, 7\n"), "line 1: write a range in brackets"),
        (format!("n1,{A},1\nn2,{A},2\nn3,{A},3\n"), "line 1: each node has another number"),
        (format!("#node,uuid,slot\nn1,{A},3\n"), "line 2: the cluster UUID has no clique"),
        (format!("node,uuid,clique\nn1,{A},7\nn2,,\nn3,,\n"), "line 3: it has no UUID"),
        (format!("node,id,clique\nn1,{A},7\n"), "line 2: the clique has no cluster UUID"),
        (format!("{first},32766\n"), "line 3: \",32766\" is not of the form"),
        (format!("{first}n3: rack1, 32766\n"), "line 3: \"rack1\" is not a whole"),
        (format!("n1: {A}, 0\nn1: {A}, 1\n"), "a GPU's index"),
        (
            format!("n1: fabric.clusterUuid, index\nn1: {A}, 0\n"),
            "line 1: nvidia-smi was not asked",
        ),
        (format!("0: {A}, 7\n"), "line 1: \"0: "),
        (format!("r1,n1,{A},7\n"), "keep the headings"),
        (format!("n1,{A},\"32,766\"\n"), "line 1"),
        (format!("node,uuid,clique\nn1,{A},\"32,766\"\n"), "thousands separator"),
        (format!("node,uuid,slot\nn1,{A},3\n"), "line 2: the cluster UUID has no clique"),
        (format!("node,uuid,clique\nn1,{A},7\n,{A},7\n"), "line 3: \"\" names no node"),
        ("n1: bash: nvidia-smi: command not found\n".into(), "command not found"),
        (
            (0..20).map(|at| format!("{RULE}\nr{at}n[1-60000]\n{RULE}\n")).collect(),
            "line 52: it is over the limit",
        ),
    ] {
        refuses(domains(text.as_bytes()), cause);
    }
}
