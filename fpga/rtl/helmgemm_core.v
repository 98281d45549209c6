// The GEMM core as a Vitis RTL kernel: its port names, and the AXI signals that never change. This file is plain
// Verilog, since Vivado's packager takes no other kind of top level.
module helmgemm_core #(
    parameter integer SIZE = 16,  // 4, 8, 16 or 32
    parameter integer HAS_FLOAT = 1,
    parameter integer EXPONENT_BITS = 8,  // 3 to 8
    parameter integer MANTISSA_BITS = 7,  // with the exponent, at most 15
    parameter integer HAS_INFINITY = 1    // if not, all ones is NaN and every other value is finite
) (
    input wire ap_clk,
    input wire ap_rst_n,
    /* verilator lint_off SYMRSVDWORD */  // Vitis fixes the name
    output wire interrupt,
    /* verilator lint_on SYMRSVDWORD */

    input wire s_axi_control_awvalid,
    output wire s_axi_control_awready,
    input wire [11:0] s_axi_control_awaddr,
    input wire s_axi_control_wvalid,
    output wire s_axi_control_wready,
    input wire [31:0] s_axi_control_wdata,
    input wire [3:0] s_axi_control_wstrb,
    output wire s_axi_control_bvalid,
    input wire s_axi_control_bready,
    output wire [1:0] s_axi_control_bresp,
    input wire s_axi_control_arvalid,
    output wire s_axi_control_arready,
    input wire [11:0] s_axi_control_araddr,
    output wire s_axi_control_rvalid,
    input wire s_axi_control_rready,
    output wire [31:0] s_axi_control_rdata,
    output wire [1:0] s_axi_control_rresp,

    output wire m_axi_gmem_awvalid,
    input wire m_axi_gmem_awready,
    output wire [63:0] m_axi_gmem_awaddr,
    output wire [7:0] m_axi_gmem_awlen,
    output wire [2:0] m_axi_gmem_awsize,
    output wire [1:0] m_axi_gmem_awburst,
    output wire [3:0] m_axi_gmem_awcache,
    output wire [2:0] m_axi_gmem_awprot,
    output wire m_axi_gmem_wvalid,
    input wire m_axi_gmem_wready,
    output wire [511:0] m_axi_gmem_wdata,
    output wire [63:0] m_axi_gmem_wstrb,
    output wire m_axi_gmem_wlast,
    input wire m_axi_gmem_bvalid,
    output wire m_axi_gmem_bready,
    input wire [1:0] m_axi_gmem_bresp,
    output wire m_axi_gmem_arvalid,
    input wire m_axi_gmem_arready,
    output wire [63:0] m_axi_gmem_araddr,
    output wire [7:0] m_axi_gmem_arlen,
    output wire [2:0] m_axi_gmem_arsize,
    output wire [1:0] m_axi_gmem_arburst,
    output wire [3:0] m_axi_gmem_arcache,
    output wire [2:0] m_axi_gmem_arprot,
    input wire m_axi_gmem_rvalid,
    output wire m_axi_gmem_rready,
    input wire [511:0] m_axi_gmem_rdata,
    input wire [1:0] m_axi_gmem_rresp,
    input wire m_axi_gmem_rlast
);
    localparam [1:0] OKAY = 0, INCR = 1;
    localparam [2:0] BEAT_SIZE = 6;
    localparam [3:0] MODIFIABLE_BUFFERABLE = 3;

    assign {s_axi_control_bresp, s_axi_control_rresp} = {2{OKAY}};
    assign {m_axi_gmem_awsize, m_axi_gmem_arsize} = {2{BEAT_SIZE}};
    assign {m_axi_gmem_awburst, m_axi_gmem_arburst} = {2{INCR}};
    assign {m_axi_gmem_awcache, m_axi_gmem_arcache} = {2{MODIFIABLE_BUFFERABLE}};
    assign {m_axi_gmem_awprot, m_axi_gmem_arprot} = 0;
    assign m_axi_gmem_wstrb = {64{1'b1}};
    assign {m_axi_gmem_bready, m_axi_gmem_rready} = 2'b11;
    wire unused = &{s_axi_control_awaddr[1:0], s_axi_control_araddr[1:0], m_axi_gmem_rlast};

    reg reset;
    always @(posedge ap_clk) reset <= !ap_rst_n;

    wire start, done, is_busy;
    wire [245:0] job;  // these two are structs of core_pkg
    wire [4:0] format;
    wire [127:0] levels;
    hg_control #(SIZE, HAS_FLOAT != 0, EXPONENT_BITS, MANTISSA_BITS, HAS_INFINITY != 0) control (
        .clk(ap_clk), .reset(reset), .interrupt(interrupt),
        .awvalid(s_axi_control_awvalid), .awready(s_axi_control_awready), .awaddr(s_axi_control_awaddr[11:2]),
        .wvalid(s_axi_control_wvalid), .wready(s_axi_control_wready),
        .wdata(s_axi_control_wdata), .wstrb(s_axi_control_wstrb),
        .bvalid(s_axi_control_bvalid), .bready(s_axi_control_bready),
        .arvalid(s_axi_control_arvalid), .arready(s_axi_control_arready), .araddr(s_axi_control_araddr[11:2]),
        .rvalid(s_axi_control_rvalid), .rready(s_axi_control_rready), .rdata(s_axi_control_rdata),
        .start(start), .job(job), .format(format), .levels(levels), .done(done), .is_busy(is_busy),
        .read_error(m_axi_gmem_rvalid && m_axi_gmem_rresp != OKAY),
        .write_error(m_axi_gmem_bvalid && m_axi_gmem_bresp != OKAY)
    );
    hg_engine #(SIZE, EXPONENT_BITS, MANTISSA_BITS, HAS_INFINITY != 0) engine (
        .clk(ap_clk), .reset(reset),
        .start(start), .job(job), .format(format), .levels(levels), .done(done), .is_busy(is_busy),
        .arvalid(m_axi_gmem_arvalid), .arready(m_axi_gmem_arready),
        .araddr(m_axi_gmem_araddr), .arlen(m_axi_gmem_arlen),
        .rvalid(m_axi_gmem_rvalid), .rdata(m_axi_gmem_rdata),
        .awvalid(m_axi_gmem_awvalid), .awready(m_axi_gmem_awready),
        .awaddr(m_axi_gmem_awaddr), .awlen(m_axi_gmem_awlen),
        .wvalid(m_axi_gmem_wvalid), .wready(m_axi_gmem_wready), .wdata(m_axi_gmem_wdata), .wlast(m_axi_gmem_wlast),
        .bvalid(m_axi_gmem_bvalid)
    );
endmodule
