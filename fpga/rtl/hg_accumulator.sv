// Adds up the passes of a tile. Sums are first added as integers: over the whole depth, over a block, or for floats not
// at all. In the modes that make f32, each finished sum is then scaled and added to a total.
module hg_accumulator #(
    parameter int SIZE = 16,
    parameter int EXPONENT_BITS = 8,
    parameter int FRACTION_BITS = 25
) (
    input logic clk,
    input logic reset,
    input logic has_scales,
    input logic is_float,

    // These three come RAM_CYCLES before the next two.
    input logic valid,
    input core_pkg::tag_t tag,
    input logic [31:0] scale,
    input logic [SIZE*(EXPONENT_BITS+3)-1:0] ranges,
    input logic [SIZE*32-1:0] sums,

    output logic result_valid,
    output core_pkg::tag_t result_tag,
    output logic [SIZE*32-1:0] results
);
    localparam int LOG_SIZE = $clog2(SIZE), TAG_BITS = core_pkg::TAG_BITS, R = EXPONENT_BITS + 3;
    localparam int RAM_CYCLES = core_pkg::RAM_CYCLES, ROUND_CYCLES = 4, MULTIPLY_CYCLES = 2, ADD_CYCLES = 6;
    localparam int FLOAT_CYCLES = ROUND_CYCLES + MULTIPLY_CYCLES + ADD_CYCLES;
    localparam int BIAS = 2 ** (EXPONENT_BITS - 1) - 1;
    localparam logic [31:0] ONE = 32'h3f80_0000;

    // A row's tag as its sums are added, and have been; and as its totals are fetched, are added, and have been.
    /* verilator lint_off UNUSEDSIGNAL */
    core_pkg::tag_t summing, summed, fetching, totalling, totalled;
    /* verilator lint_on UNUSEDSIGNAL */
    hg_delay #(TAG_BITS, RAM_CYCLES) to_summing (.clk, .in(tag), .out(summing));
    hg_delay #(TAG_BITS, 1) to_summed (.clk, .in(summing), .out(summed));
    hg_delay #(TAG_BITS, ROUND_CYCLES + MULTIPLY_CYCLES - RAM_CYCLES) to_fetching (.clk, .in(summed), .out(fetching));
    hg_delay #(TAG_BITS, RAM_CYCLES) to_totalling (.clk, .in(fetching), .out(totalling));
    hg_delay #(TAG_BITS, ADD_CYCLES) to_totalled (.clk, .in(totalling), .out(totalled));

    logic [RAM_CYCLES+1:0] sum_stages;
    logic [FLOAT_CYCLES:0] float_stages;
    wire has_sum = sum_stages[RAM_CYCLES+1], has_total = float_stages[FLOAT_CYCLES];
    wire makes_floats = has_scales || is_float;
    wire unused = &sum_stages[RAM_CYCLES:0];
    hg_valid_delay #(RAM_CYCLES + 1) sum_valids (.clk, .reset, .in(valid), .out(sum_stages));
    hg_valid_delay #(FLOAT_CYCLES) float_valids (
        .clk, .reset, .in(has_sum && summed.ends_sum && makes_floats), .out(float_stages)
    );

    logic [31:0] factor;
    hg_delay #(32, RAM_CYCLES + 1 + ROUND_CYCLES) scale_delay (.clk, .in(has_scales ? scale : ONE), .out(factor));

    logic [SIZE*32-1:0] old_sums, new_sums, old_totals, new_totals;
    hg_ram #(SIZE * 32, 13 - LOG_SIZE) sum_ram (
        .clk, .write(has_sum), .write_address({summed.row, summed.column[5:LOG_SIZE]}), .write_data(new_sums),
        .read_address({tag.row, tag.column[5:LOG_SIZE]}), .read_data(old_sums)
    );
    hg_ram #(SIZE * 32, 13 - LOG_SIZE) total_ram (
        .clk, .write(has_total), .write_address({totalled.row, totalled.column[5:LOG_SIZE]}), .write_data(new_totals),
        .read_address({fetching.row, fetching.column[5:LOG_SIZE]}), .read_data(old_totals)
    );

    for (genvar j = 0; j < SIZE; j++) begin : lane
        logic [31:0] sum;
        logic signed [10:0] power, exponent;
        logic [23:0] significand;
        logic [1:0] infinities;
        logic is_negative;
        always_ff @(posedge clk) begin
            sum <= sums[32*j+:32] + (summing.starts_sum ? '0 : old_sums[32*j+:32]);
            power <= is_float ? 11'(ranges[R*j+:R-2]) - 11'(2 * BIAS + FRACTION_BITS) : '0;
        end
        assign new_sums[32*j+:32] = sum;

        hg_delay #(2, 1 + ROUND_CYCLES) beside (.clk, .in(is_float ? ranges[R*j+R-2+:2] : 2'b0), .out(infinities));
        hg_to_float round (
            .clk, .enable(float_stages[ROUND_CYCLES-1:0]), .sum, .power, .is_negative, .exponent, .significand
        );
        hg_fma fma (
            .clk, .enable(float_stages[FLOAT_CYCLES-1:ROUND_CYCLES]),
            .x_infinities(infinities), .x_is_negative(is_negative), .x_exponent(exponent), .x_significand(significand),
            .y(factor), .z(totalling.starts_total ? '0 : old_totals[32*j+:32]), .result(new_totals[32*j+:32])
        );
    end

    always_ff @(posedge clk) begin
        result_valid <= !reset && (makes_floats ? has_total && totalled.ends_total : has_sum && summed.ends_total);
        result_tag <= makes_floats ? totalled : summed;
        results <= makes_floats ? new_totals : new_sums;
    end
endmodule
