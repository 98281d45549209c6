// The GEMM core as a Vitis RTL kernel. Three units run at once, with a double buffer between each and the next:
// the loader fetches a tile, the sequencer sends the one before through the array, and the storer writes results.
module helmgemm_core #(
    parameter int SIZE = 16,  // 4, 8, 16 or 32
    parameter int HAS_FLOAT = 1,
    parameter int EXPONENT_BITS = 8,  // 3 to 8
    parameter int MANTISSA_BITS = 7,  // with the exponent, at most 15
    parameter int HAS_INFINITY = 1    // if not, all ones is NaN and every other value is finite
) (
    input logic ap_clk,
    input logic ap_rst_n,
    /* verilator lint_off SYMRSVDWORD */  // Vitis fixes the name
    output logic interrupt,
    /* verilator lint_on SYMRSVDWORD */

    input logic s_axi_control_awvalid,
    output logic s_axi_control_awready,
    input logic [11:0] s_axi_control_awaddr,
    input logic s_axi_control_wvalid,
    output logic s_axi_control_wready,
    input logic [31:0] s_axi_control_wdata,
    input logic [3:0] s_axi_control_wstrb,
    output logic s_axi_control_bvalid,
    input logic s_axi_control_bready,
    output logic [1:0] s_axi_control_bresp,
    input logic s_axi_control_arvalid,
    output logic s_axi_control_arready,
    input logic [11:0] s_axi_control_araddr,
    output logic s_axi_control_rvalid,
    input logic s_axi_control_rready,
    output logic [31:0] s_axi_control_rdata,
    output logic [1:0] s_axi_control_rresp,

    output logic m_axi_gmem_awvalid,
    input logic m_axi_gmem_awready,
    output logic [63:0] m_axi_gmem_awaddr,
    output logic [7:0] m_axi_gmem_awlen,
    output logic [2:0] m_axi_gmem_awsize,
    output logic [1:0] m_axi_gmem_awburst,
    output logic [3:0] m_axi_gmem_awcache,
    output logic [2:0] m_axi_gmem_awprot,
    output logic m_axi_gmem_wvalid,
    input logic m_axi_gmem_wready,
    output logic [511:0] m_axi_gmem_wdata,
    output logic [63:0] m_axi_gmem_wstrb,
    output logic m_axi_gmem_wlast,
    input logic m_axi_gmem_bvalid,
    output logic m_axi_gmem_bready,
    input logic [1:0] m_axi_gmem_bresp,
    output logic m_axi_gmem_arvalid,
    input logic m_axi_gmem_arready,
    output logic [63:0] m_axi_gmem_araddr,
    output logic [7:0] m_axi_gmem_arlen,
    output logic [2:0] m_axi_gmem_arsize,
    output logic [1:0] m_axi_gmem_arburst,
    output logic [3:0] m_axi_gmem_arcache,
    output logic [2:0] m_axi_gmem_arprot,
    input logic m_axi_gmem_rvalid,
    output logic m_axi_gmem_rready,
    input logic [511:0] m_axi_gmem_rdata,
    input logic [1:0] m_axi_gmem_rresp,
    input logic m_axi_gmem_rlast
);
    if (SIZE != 4 && SIZE != 8 && SIZE != 16 && SIZE != 32) begin : bad_size
        $error("SIZE must be 4, 8, 16 or 32");
    end
    if (EXPONENT_BITS < 3 || EXPONENT_BITS > 8 || MANTISSA_BITS < 1 || EXPONENT_BITS + MANTISSA_BITS > 15) begin : bad_float
        $error("a float needs 3 to 8 exponent bits, a mantissa, and at most 16 bits in all");
    end

    localparam logic [31:0] BUILD =
        {7'b0, 1'(HAS_INFINITY), 4'(MANTISSA_BITS), 4'(EXPONENT_BITS), 3'b0, 1'(HAS_FLOAT), 4'b1111, 8'(SIZE)};
    localparam logic [1:0] OKAY = 0, INCR = 1;
    localparam logic [2:0] BEAT_SIZE = 6;
    localparam logic [3:0] MODIFIABLE_BUFFERABLE = 3;

    assign {s_axi_control_bresp, s_axi_control_rresp} = {2{OKAY}};
    assign {m_axi_gmem_awsize, m_axi_gmem_arsize} = {2{BEAT_SIZE}};
    assign {m_axi_gmem_awburst, m_axi_gmem_arburst} = {2{INCR}};
    assign {m_axi_gmem_awcache, m_axi_gmem_arcache} = {2{MODIFIABLE_BUFFERABLE}};
    assign {m_axi_gmem_awprot, m_axi_gmem_arprot} = '0;
    assign {m_axi_gmem_wstrb, m_axi_gmem_bready, m_axi_gmem_rready} = '1;
    wire unused = &{s_axi_control_awaddr[1:0], s_axi_control_araddr[1:0], m_axi_gmem_rlast};

    wire clk = ap_clk;
    logic reset;
    always_ff @(posedge clk) reset <= !ap_rst_n;

    logic start, done, valid;
    core_pkg::job_t job;
    core_pkg::format_t format;
    logic [127:0] levels;
    hg_control #(.BUILD(BUILD), .HAS_WIDE_FLOAT(1 + EXPONENT_BITS + MANTISSA_BITS > 8)) control (
        .clk, .reset,
        .awvalid(s_axi_control_awvalid), .awready(s_axi_control_awready), .awaddr(s_axi_control_awaddr[11:2]),
        .wvalid(s_axi_control_wvalid), .wready(s_axi_control_wready),
        .wdata(s_axi_control_wdata), .wstrb(s_axi_control_wstrb),
        .bvalid(s_axi_control_bvalid), .bready(s_axi_control_bready),
        .arvalid(s_axi_control_arvalid), .arready(s_axi_control_arready), .araddr(s_axi_control_araddr[11:2]),
        .rvalid(s_axi_control_rvalid), .rready(s_axi_control_rready), .rdata(s_axi_control_rdata),
        .interrupt, .start, .job, .format, .levels, .done, .is_busy(valid),
        .read_error(m_axi_gmem_rvalid && m_axi_gmem_rresp != OKAY),
        .write_error(m_axi_gmem_bvalid && m_axi_gmem_bresp != OKAY)
    );

    logic can_load, begins_load, ends_load, load_bank, has_tile, tile_bank, free_tile;
    core_pkg::tile_t loaded_tile, next_tile;
    logic [3:0] write;
    logic [7:0] write_beat;
    logic [511:0] write_data;
    hg_loader loader (
        .clk, .reset, .start, .job, .format,
        .arvalid(m_axi_gmem_arvalid), .arready(m_axi_gmem_arready), .araddr(m_axi_gmem_araddr), .arlen(m_axi_gmem_arlen),
        .rvalid(m_axi_gmem_rvalid), .rdata(m_axi_gmem_rdata),
        .can_claim(can_load), .claim(begins_load), .fill(ends_load), .tile(loaded_tile), .write, .write_beat, .write_data
    );
    hg_banks #(core_pkg::TILE_BITS) operand_banks (
        .clk, .reset, .can_claim(can_load), .claim(begins_load),
        .fill_bank(load_bank), .fill(ends_load), .fill_note(loaded_tile),
        .can_drain(has_tile), .drain_bank(tile_bank), .drain_note(next_tile), .free(free_tile)
    );

    logic can_claim_results, claim_results, starts_pass;
    logic [5:0] depth;
    core_pkg::tag_t tag;
    hg_sequencer #(SIZE) sequencer (
        .clk, .reset, .format, .has_tile, .next_tile, .free_tile, .can_claim_results, .claim_results,
        .valid, .starts_pass, .depth, .tag
    );

    logic [16*SIZE-1:0] activations, weights;
    logic [31:0] activation_scale;
    logic [8*SIZE-1:0] weight_scales;
    hg_operands #(SIZE) operands (
        .clk, .has_nibbles(format.has_nibbles), .is_wide(format.is_wide),
        .write, .write_bank(load_bank), .write_beat, .write_data,
        .read_bank(tile_bank), .row(tag.row), .column(tag.column), .depth,
        .activations, .activation_scale, .weights, .weight_scales
    );

    logic result_valid;
    /* verilator lint_off UNUSEDSIGNAL */
    core_pkg::tag_t result_tag;
    /* verilator lint_on UNUSEDSIGNAL */
    logic [SIZE*32-1:0] results;
    hg_datapath #(SIZE, EXPONENT_BITS, MANTISSA_BITS, 1'(HAS_INFINITY)) datapath (
        .clk, .reset, .has_nibbles(format.has_nibbles), .has_scales(format.has_scales),
        .is_float(1'(HAS_FLOAT) && format.is_float), .levels,
        .valid, .starts_pass, .tag, .activations, .activation_scale, .weights, .weight_scales,
        .result_valid, .result_tag, .results
    );

    logic result_bank, has_results, store_bank, ends_run, free_results;
    logic [6:0] last_row;
    logic [8:0] read_beat;
    logic [511:0] read_data;
    hg_banks #(8) result_banks (
        .clk, .reset, .can_claim(can_claim_results), .claim(claim_results), .fill_bank(result_bank),
        .fill(result_valid && result_tag.ends_results), .fill_note({result_tag.ends_run, result_tag.row}),
        .can_drain(has_results), .drain_bank(store_bank), .drain_note({ends_run, last_row}), .free(free_results)
    );
    hg_results #(SIZE) result_buffer (
        .clk, .write(result_valid), .write_bank(result_bank), .row(result_tag.row), .column(result_tag.column), .results,
        .read_bank(store_bank), .read_beat, .read_data
    );
    hg_storer storer (
        .clk, .reset, .start, .first_beat(job.results), .done,
        .has_tile(has_results), .last_row, .ends_run, .free_tile(free_results), .read_beat, .read_data,
        .awvalid(m_axi_gmem_awvalid), .awready(m_axi_gmem_awready), .awaddr(m_axi_gmem_awaddr), .awlen(m_axi_gmem_awlen),
        .wvalid(m_axi_gmem_wvalid), .wready(m_axi_gmem_wready), .wdata(m_axi_gmem_wdata), .wlast(m_axi_gmem_wlast),
        .bvalid(m_axi_gmem_bvalid)
    );
endmodule
