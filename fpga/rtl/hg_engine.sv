// Does one run. Three units work at once, with a double buffer between each and the next: the loader fetches a tile,
// the sequencer sends the one before it through the array, and the storer writes finished results.
module hg_engine #(
    parameter int SIZE = 16,
    parameter int EXPONENT_BITS = 8,
    parameter int MANTISSA_BITS = 7,
    parameter bit HAS_INFINITY = 1
) (
    input logic clk,
    input logic reset,

    input logic start,
    input core_pkg::job_t job,
    input core_pkg::format_t format,
    input logic [127:0] levels,
    output logic done,
    output logic is_busy,

    output logic arvalid,
    input logic arready,
    output logic [63:0] araddr,
    output logic [7:0] arlen,
    input logic rvalid,
    input logic [511:0] rdata,
    output logic awvalid,
    input logic awready,
    output logic [63:0] awaddr,
    output logic [7:0] awlen,
    output logic wvalid,
    input logic wready,
    output logic [511:0] wdata,
    output logic wlast,
    input logic bvalid
);
    if (SIZE != 4 && SIZE != 8 && SIZE != 16 && SIZE != 32) begin : bad_size
        $error("SIZE must be 4, 8, 16 or 32");
    end
    if (EXPONENT_BITS < 3 || EXPONENT_BITS > 8 || MANTISSA_BITS < 1 || EXPONENT_BITS + MANTISSA_BITS > 15)
    begin : bad_float
        $error("a float needs 3 to 8 exponent bits, a mantissa, and at most 16 bits in all");
    end

    logic can_load, begins_load, ends_load, load_bank, has_tile, tile_bank, free_tile;
    core_pkg::tile_t loaded_tile, next_tile;
    logic [3:0] write;
    logic [7:0] write_beat;
    logic [511:0] write_data;
    hg_loader loader (
        .clk, .reset, .start, .job, .format, .arvalid, .arready, .araddr, .arlen, .rvalid, .rdata,
        .can_claim(can_load), .claim(begins_load), .fill(ends_load), .tile(loaded_tile),
        .write, .write_beat, .write_data
    );
    hg_banks #(core_pkg::TILE_BITS) operand_banks (
        .clk, .reset, .can_claim(can_load), .claim(begins_load),
        .fill_bank(load_bank), .fill(ends_load), .fill_note(loaded_tile),
        .can_drain(has_tile), .drain_bank(tile_bank), .drain_note(next_tile), .free(free_tile)
    );

    logic can_claim_results, claim_results, valid, starts_pass;
    logic [5:0] depth;
    core_pkg::tag_t tag;
    hg_sequencer #(SIZE) sequencer (
        .clk, .reset, .format, .has_tile, .next_tile, .free_tile, .can_claim_results, .claim_results,
        .valid, .starts_pass, .depth, .tag
    );
    assign is_busy = valid;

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
    hg_datapath #(SIZE, EXPONENT_BITS, MANTISSA_BITS, HAS_INFINITY) datapath (
        .clk, .reset, .has_nibbles(format.has_nibbles), .has_scales(format.has_scales),
        .is_float(format.is_float), .levels,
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
        .clk, .write(result_valid), .write_bank(result_bank),
        .row(result_tag.row), .column(result_tag.column), .results,
        .read_bank(store_bank), .read_beat, .read_data
    );
    hg_storer storer (
        .clk, .reset, .start, .first_beat(job.results), .done,
        .has_tile(has_results), .last_row, .ends_run, .free_tile(free_results), .read_beat, .read_data,
        .awvalid, .awready, .awaddr, .awlen, .wvalid, .wready, .wdata, .wlast, .bvalid
    );
endmodule
