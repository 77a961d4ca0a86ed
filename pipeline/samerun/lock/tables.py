"""The tables in /etc that every Linux has, and that conda-forge has no package for."""

# The registered names of well-known ports, by protocol: a name, its port, and any aliases.
_SERVICES = {
    "tcp": (
        "tcpmux 1, systat 11 users, netstat 15, qotd 17 quote, ftp-data 20, ftp 21, ssh 22, "
        "telnet 23, smtp 25 mail, whois 43 nicname, gopher 70, finger 79, http 80 www, iso-tsap "
        "102, pop3 110 pop-3, auth 113 ident, nntp 119, epmap 135, netbios-ssn 139, imap2 143 "
        "imap, bgp 179, z3950 210, microsoft-ds 445, submissions 465 smtps ssmtp, exec 512, "
        "login 513, shell 514 cmd, printer 515 spooler, uucp 540, klogin 543, kshell 544, "
        "afpovertcp 548, nntps 563, submission 587, ipp 631, kerberos-adm 749, rsync 873, "
        "ftps-data 989, ftps 990, telnets 992, imaps 993, pop3s 995, socks 1080, rmiregistry "
        "1099, ms-sql-s 1433, ingreslock 1524, mqtt 1883, cvspserver 2401, dict 2628, "
        "iscsi-target 3260, mysql 3306, ms-wbt-server 3389, distcc 3632, daap 3689, svn 3690 "
        "subversion, sieve 4190, epmd 4369, ntske 4460, xmpp-client 5222 jabber-client, "
        "xmpp-server 5269 jabber-server, postgresql 5432 postgres, nrpe 5666, amqps 5671, amqp "
        "5672, x11 6000, redis 6379, syslog-tls 6514, ircd 6667, ircs-u 6697, http-alt 8080 "
        "webcache, puppet 8140, secure-mqtt 8883, git 9418, zabbix-agent 10050, zabbix-trapper "
        "10051, nbd 10809, dicom 11112, memcache 11211, hkp 11371, mongodb 27017"
    ),
    "udp": (
        "bootps 67, bootpc 68, tftp 69, ntp 123, netbios-ns 137, netbios-dgm 138, xdmcp 177, "
        "ptp-event 319, ptp-general 320, isakmp 500, biff 512 comsat, who 513, syslog 514, talk "
        "517, ntalk 518, route 520 router, dhcpv6-client 546, dhcpv6-server 547, ms-sql-m 1434, "
        "l2tp 1701, ipsec-nat-t 4500, mdns 5353"
    ),
    "tcp udp": (
        "echo 7, discard 9 sink null, daytime 13, chargen 19 ttytst source, time 37 timserver, "
        "tacacs 49, domain 53, kerberos 88 kerberos5 krb5, sunrpc 111 portmapper, snmp 161, "
        "snmp-trap 162 snmptrap, ldap 389, svrloc 427, https 443, kpasswd 464, rtsp 554, ldaps "
        "636, domain-s 853, openvpn 1194, radius 1812, radius-acct 1813, nfs 2049, sip 5060, "
        "sip-tls 5061"
    ),
}
_PROTOCOLS = (
    "ip 0, icmp 1, igmp 2, ggp 3, ipencap 4, tcp 6, egp 8, pup 12, udp 17, rdp 27, dccp 33, "
    "ipv6 41, ipv6-route 43, ipv6-frag 44, rsvp 46, gre 47, esp 50, ah 51, ipv6-icmp 58, "
    "ipv6-nonxt 59, ipv6-opts 60, ospf 89, ipip 94, pim 103, vrrp 112, l2tp 115, sctp 132, "
    "udplite 136, mptcp 262"
)
# By kind: a media type and its file endings. Python has a table of its own, so these are only the
# common endings that Python 3.9 does not know, or to which Debian 12 gives another type.
_MIME_TYPES = {
    "application": (
        "atom+xml atom, cbor cbor, dash+xml mpd, dicom dcm, epub+zip epub, geo+json geojson, gzip "
        "gz, java-archive jar, ld+json jsonld, manifest+json webmanifest, mathml+xml mml, mbox "
        "mbox, n-quads nq, n-triples nt, pem-certificate-chain pem, pgp-encrypted pgp, pgp-keys "
        "asc, pgp-signature sig, pkcs10 p10, pkcs12 p12 pfx, pkcs7-signature p7s, pkcs8 p8, "
        "pkix-cert cer, pkix-crl crl, rdf+xml rdf, rtf rtf, sql sql, trig trig, "
        "vnd.adobe.flash.movie swf, vnd.android.package-archive apk, vnd.debian.binary-package "
        "deb, vnd.google-earth.kml+xml kml, vnd.google-earth.kmz kmz, "
        "vnd.ms-excel.sheet.binary.macroEnabled.12 xlsb, vnd.ms-excel.sheet.macroEnabled.12 xlsm, "
        "vnd.ms-fontobject eot, vnd.ms-powerpoint.presentation.macroEnabled.12 pptm, "
        "vnd.ms-word.document.macroEnabled.12 docm, vnd.oasis.opendocument.graphics odg, "
        "vnd.oasis.opendocument.presentation odp, vnd.oasis.opendocument.spreadsheet ods, "
        "vnd.oasis.opendocument.text odt, "
        "vnd.openxmlformats-officedocument.presentationml.presentation pptx, "
        "vnd.openxmlformats-officedocument.presentationml.slideshow ppsx, "
        "vnd.openxmlformats-officedocument.presentationml.template potx, "
        "vnd.openxmlformats-officedocument.spreadsheetml.sheet xlsx, "
        "vnd.openxmlformats-officedocument.spreadsheetml.template xltx, "
        "vnd.openxmlformats-officedocument.wordprocessingml.document docx, "
        "vnd.openxmlformats-officedocument.wordprocessingml.template dotx, vnd.rar rar, "
        "vnd.sqlite3 sqlite sqlite3, vnd.visio vsd, wsdl+xml wsdl, x-7z-compressed 7z, "
        "x-apple-diskimage dmg, x-bittorrent torrent, x-gtar-compressed tgz, x-iso9660-image iso, "
        "x-msdos-program exe bat dll, x-msi msi, x-redhat-package-manager rpm, x-rss+xml rss, "
        "x-ruby rb, x-x509-ca-cert crt, x-xz xz, xhtml+xml xhtml, xml xml, xml-dtd dtd, xslt+xml "
        "xsl xslt, zstd zst"
    ),
    "audio": (
        "aac aac, AMR amr, flac flac, mp4 m4a, mpegurl m3u, ogg oga ogg opus, sp-midi mid, "
        "x-ms-wma wma"
    ),
    "font": "collection ttc, otf otf, ttf ttf, woff woff, woff2 woff2",
    "image": (
        "apng apng, avif avif, bmp bmp, emf emf, fits fits, heic heic, heif heif, jp2 jp2, jpeg "
        "jfif, jxl jxl, vnd.adobe.photoshop psd, vnd.djvu djvu, vnd.dwg dwg, vnd.dxf dxf, webp "
        "webp, wmf wmf"
    ),
    "model": "gltf+json gltf, gltf-binary glb, obj obj, stl stl",
    "text": (
        "calendar ics, javascript js mjs, markdown md markdown, n3 n3, plain text srt, "
        "prs.fallenstein.rst rst, turtle ttl, vcard vcf vcard, vnd.graphviz dot, "
        "vnd.trolltech.linguist ts, vtt vtt, x-bibtex bib, x-c++hdr hpp hh, x-c++src cpp cxx cc, "
        "x-chdr h, x-csh csh, x-csrc c, x-diff diff patch, x-java java, x-perl pl, x-sh sh, x-tcl "
        "tcl, x-tex tex"
    ),
    "video": "mp4 m4v, ogg ogv, x-flv flv, x-matroska mkv, x-ms-wmv wmv",
}


def services() -> str:
    """The text of /etc/services."""
    return "".join(
        " ".join([name, f"{port}/{protocol}", *aliases]) + "\n"
        for protocols, entries in _SERVICES.items()
        for name, port, *aliases in map(str.split, entries.split(","))
        for protocol in protocols.split()
    )


def protocols() -> str:
    """The text of /etc/protocols."""
    entries = map(str.split, _PROTOCOLS.split(","))
    return "".join(f"{name} {number} {name.upper()}\n" for name, number in entries)


def mime_types() -> str:
    """The text of /etc/mime.types."""
    lines = []
    for kind, entries in _MIME_TYPES.items():
        for entry in entries.split(", "):
            lines.append(f"{kind}/{entry}\n")
    return "".join(lines)
